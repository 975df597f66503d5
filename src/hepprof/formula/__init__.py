"""Expressions over named symbols: build, parse, differentiate, turn into source."""
