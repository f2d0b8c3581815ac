"""The plain data of a run, and its SQLite file. docs/internals/file-formats.md describes the format."""
