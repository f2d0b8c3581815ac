"""Stage 2: a process's censuses, joined into one tree of holders and one table of allocation sites."""
