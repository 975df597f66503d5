"""One module per question, each returning its own frozen result."""
