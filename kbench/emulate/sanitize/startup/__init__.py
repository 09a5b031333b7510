"""A folder that `kbench sanitize` puts on PYTHONPATH, so that every Python below it imports `sitecustomize`."""
