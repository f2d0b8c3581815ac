"""Stage 7: severity, the ledger, the forecast, and whether a run with no leak can be called healthy."""
