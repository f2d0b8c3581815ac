"""What a program can call to keep its memory down."""

from caulk import old_names

old_names.register(__name__)
