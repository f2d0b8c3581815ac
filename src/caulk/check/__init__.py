"""Reads source without running it. docs/check.md gives the rules in words."""
