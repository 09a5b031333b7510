"""Decides which jobs a run has.

In: a `Selection` and its `Settings`. Out: a `Plan`, which lists the jobs in running order. Start at `make_plan` in
planner.py: it loads the tables, takes their kernels from offers.py, and pairs those with the selected cases.
provenance.py records which run a row belongs to, and resume.py checks that record before a run is continued.
"""
