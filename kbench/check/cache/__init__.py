"""Keeps what a reference and its tolerance cost, so that the next kernel on the same case need not pay again.

In: a session's `CacheFolder`, and computations on one set of a case's inputs. Out: their values, from a file if any
worker has made them before.

An entry is named by a hash of what it was computed from, and never by a file's name or a case's id alone:

    the reference   its code, and the globals, closures and weights that this reaches    fingerprint.py
    the arguments   their bytes, strides and shared memory                               fingerprint.py
    the process     torch's settings; a worker in which torch is patched has no cache    process_state.py

So nothing needs to be invalidated. Whatever cannot be hashed or written is computed again.
"""

from .workspaces import DrawWorkspace, Workspaces

__all__ = ["DrawWorkspace", "Workspaces"]
