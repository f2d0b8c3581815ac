"""caulk bisect: finds the release of a package at which a command's verdict changes."""
