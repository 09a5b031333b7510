"""Where a job runs: a child process, the devices of this machine, or a Ray cluster. Nothing here imports torch."""
