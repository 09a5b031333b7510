"""Everything that reruns a failure."""
