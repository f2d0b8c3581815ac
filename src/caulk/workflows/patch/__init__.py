"""`caulk patch`: finds the files of a run, and verifies and applies their patch."""
