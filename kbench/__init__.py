"""A correctness and benchmarking harness for compute kernels.

The public Python interface is `kbench.kernels`; every other module is internal.
"""

__version__ = "0.1.0"
