"""What happens to one job, inside a worker process. `messages`, `machine` and `limits` import no torch until called."""
