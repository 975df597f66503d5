"""Hidden data and hidden parameter values."""
