"""A run on disk: making its folder and record, and reading them back to a verdict."""
