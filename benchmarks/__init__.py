"""Scripts that measure kbench and its kernels: they run it, print figures, and exit 1 on a miss."""
