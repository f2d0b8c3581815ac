"""Reads source without running it. docs/guide/ci.md gives the rules in words."""
