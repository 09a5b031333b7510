"""A correctness and benchmarking harness for compute kernels.

The public Python interface is `kbench.kernels`, `kbench.spec` and `kbench.testing`; every other module is internal.
"""

__version__ = "0.1.0"
