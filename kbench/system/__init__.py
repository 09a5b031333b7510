"""The machine that a process runs on: its cores, memory, threads, child processes and software versions."""
