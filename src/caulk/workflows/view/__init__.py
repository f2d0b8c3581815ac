"""Shows a run: live in the terminal, or as an HTML page."""
