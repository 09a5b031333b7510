"""The types that every other folder shares, such as `Case`, `Job` and `Outcome`. Importing them loads no torch."""
