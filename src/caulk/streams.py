"""Keeps caulk's own files, pipes and sockets off a standard descriptor that is closed."""

import os


def fill_closed() -> list[int]:
    """Opens the null device on each of 0, 1 and 2 that is closed, and returns those. A child still sees them closed."""
    filled = []
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        filled.append(fd)
    os.close(fd)
    return filled
