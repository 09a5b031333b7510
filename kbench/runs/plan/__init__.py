"""From the options of a command to jobs: filters, suites, shards and resuming."""
