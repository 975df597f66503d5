"""Where joint densities live: how they are integrated there, and how events are drawn."""
