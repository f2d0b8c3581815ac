"""caulk env: tests one env for leaks."""
