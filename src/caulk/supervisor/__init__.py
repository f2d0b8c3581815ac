"""Launches a program, watches its process tree from outside, and is the record's only writer."""
