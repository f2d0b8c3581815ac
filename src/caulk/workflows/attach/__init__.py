"""`caulk attach`: puts the probe into a process tree that is already running, and takes it out again."""
