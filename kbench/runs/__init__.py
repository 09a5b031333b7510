"""Plans a run, and executes its jobs in worker processes."""
