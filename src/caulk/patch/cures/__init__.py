"""The cures, one file for each kind of edit. Each gives a `Mend`, or raises NoPatch."""
