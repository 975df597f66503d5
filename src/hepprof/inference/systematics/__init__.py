"""Where the uncertainty comes from: impacts and the breakdown."""
