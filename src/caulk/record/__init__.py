"""The plain data of a run, and its SQLite file. docs/record.md describes the format."""
