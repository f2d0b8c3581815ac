"""What the supervisor reads in the user's source files."""
