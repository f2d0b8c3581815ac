"""Renders a Verdict."""
