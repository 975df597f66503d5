"""HS3, the JSON form of a RooWorkspace (the HEP Statistics Serialization Standard)."""
