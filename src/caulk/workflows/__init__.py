"""Puts the parts together."""

from caulk import old_names

old_names.register(__name__)
