"""The search for every minimum that matters: proposers of starts, one loop, and a pool of what it finds."""
