"""The machine: its cores, memory, threads and processes."""
