"""The YAML config as a model: its schema, and what builds each part. `workflow` runs its steps."""
