"""The types that every other layer speaks in. Importing them loads no torch, and nothing else of kbench."""
