"""pyhf workspaces and patch sets."""
