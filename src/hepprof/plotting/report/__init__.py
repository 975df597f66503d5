"""One page with all the checks of a review, and the files beside it."""
