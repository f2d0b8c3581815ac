"""The Python functions that ask about a run or about this process. Each file has the name of its function."""
