"""Stage 3: what grows, in each process and on each GPU."""
