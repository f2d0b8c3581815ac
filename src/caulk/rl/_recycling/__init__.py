"""An env in a worker process that is replaced once it has grown."""
