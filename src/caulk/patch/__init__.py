"""Writes the edits that mend a verdict's findings. It reads the user's files, and changes none."""
