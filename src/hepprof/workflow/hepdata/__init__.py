"""Results as a HEPData submission."""
