"""Results in, figures out. `dispatch` is the way in, and `kinds` has a module for each kind of result."""
