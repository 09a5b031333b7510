"""Counts kbench's false alarms on published kernels, and its catches on mutants of them.

`roster` names the kernels, and `libraries` gives each an `Entry`. A `trial` runs one of them, unmodified or with one
mutation, and has three judges look at it. `effect` decides, with no tolerance of kbench's, whether a mutant is wrong.
`pool` spreads the trials over processes, and `rows` and `rates` record and count the verdicts.
"""
