"""The replay buffer. `replay` is the public class, over a `store` of `blocks`, whose records the `codec` packs."""
