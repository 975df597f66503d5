"""The C++ objects in the keys of a ROOT file, decoded by the file's own descriptions of their classes."""
