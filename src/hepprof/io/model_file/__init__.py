"""hepprof's own model file: any model, exactly, as data only."""
