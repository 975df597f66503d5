"""The steps of a config, and one question asked of many models."""
