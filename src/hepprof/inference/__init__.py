"""One folder for each kind of question. Each answer is a frozen result."""
