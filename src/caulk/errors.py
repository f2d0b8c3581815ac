class UsageError(Exception):
    """Bad input. The message is one line that says what to do; the command exits with 2."""
