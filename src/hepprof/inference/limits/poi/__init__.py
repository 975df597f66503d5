"""What the parameter of interest is: where its signal vanishes, and which of its values count as a signal."""
