"""What a supervisor says and posts while its program runs."""
