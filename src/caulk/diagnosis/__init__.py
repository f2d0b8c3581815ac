"""A record in, a Verdict out. Nothing here reads a file or a clock.

docs/internals/how-it-works.md gives the rules in words.
"""

from caulk import old_names

old_names.register(__name__)
