"""The memory that a whole job will need, from a record of its start."""
