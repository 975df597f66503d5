"""What each C++ class of RooFit, HistFactory and Combine computes, as a formula or a shape."""
