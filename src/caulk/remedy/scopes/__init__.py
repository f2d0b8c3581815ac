"""caulk.scope. `scope` is the public class, and `ownership` says what it can own and how that is released."""
