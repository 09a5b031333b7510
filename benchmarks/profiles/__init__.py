"""The proofs of `kbench profile`. They need a GPU; `python -m benchmarks.profiles --help` lists them."""
