"""Names the addresses in the probes' native stacks, outside the training process."""
