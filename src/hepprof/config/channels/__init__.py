"""The sections of a config that declare channels: templates, shapes, and the events that fill them."""
