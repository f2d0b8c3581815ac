"""Stand-ins for the array or the deque of a hand-written replay buffer."""
