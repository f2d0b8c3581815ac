"""A run's memory through time, for the page, the live view and `caulk.open_run`."""
