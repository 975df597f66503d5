"""The report of a model: the checks that it runs, and its HTML page."""
