"""Stage 1: which part of a run is judged, and whether a series rises in it."""
