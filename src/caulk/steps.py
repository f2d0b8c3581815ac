"""Where `caulk.step` and the probe meet."""


def count_steps(count: int) -> None:
    """Counts `count` env steps, if a probe intercepts this function.

    It is empty so that torch.compile sees the same with and without a probe.
    """
