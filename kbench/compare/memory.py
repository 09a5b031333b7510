"""Whether a call's peak memory grew. It has no noise, so there is no test of significance."""

from ..results.schema import Row

_LEAST_SHARE = 0.05
_LEAST_BYTES = 2**16


def memory_growth(base: Row, new: Row, threshold: float) -> str:
    """In words, or empty. Under another torch, what the control gained too is not the kernel's doing."""
    if base.peak_bytes is None or new.peak_bytes is None:
        return ""
    growth = new.peak_bytes - base.peak_bytes
    if base.torch != new.torch:
        growth -= max((new.ref_peak_bytes or 0) - (base.ref_peak_bytes or 0), 0)
    if growth < max(_LEAST_BYTES, max(threshold, _LEAST_SHARE) * base.peak_bytes):
        return ""
    return f"peak memory grew from {base.peak_bytes / 1e6:,.2f} to {new.peak_bytes / 1e6:,.2f} MB"
