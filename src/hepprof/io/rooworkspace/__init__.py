"""RooFit workspaces, read without ROOT and lowered to hepprof's own channels, shapes and constraints."""
