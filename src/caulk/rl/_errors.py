class BudgetError(MemoryError):
    """The buffer does not fit in `max_bytes`, and is unchanged. `needed` is an estimate of the budget that would do."""

    __module__ = "caulk.rl"

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class CheckpointError(ValueError):
    """A file is not a whole checkpoint that this version can read."""

    __module__ = "caulk.rl"
