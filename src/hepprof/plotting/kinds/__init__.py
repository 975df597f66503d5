"""Every module here is loaded before the first plot, and registers the `views` of its kinds of result."""
