"""The internals of Triton that `kbench.emulate` builds on: its interpreter, language, autotuner and driver.

Triton reads TRITON_INTERPRET as it is imported. `interpreter` and `language` import Triton, so import them only once
that variable is set. `autotuner` and `driver` import Triton inside their functions, and are safe to import at any time.
"""
