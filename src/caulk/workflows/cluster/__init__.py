"""caulk on a Ray cluster that is already running.

Each worker starts a probe, and the first on a node starts that node's supervisor, which writes a record to the node's
own disk. A courier actor on each node hands its changed rows to a thread in the driver, which keeps a copy.
"""
