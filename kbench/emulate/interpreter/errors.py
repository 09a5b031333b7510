"""The exceptions for a kernel that would not work on a GPU either."""


class InvalidKernel(ValueError):
    """The kernel would not compile, or would hang. It is the kernel's error, and no limit of the interpreter."""


class BlockCondition(InvalidKernel):
    """The condition of an `if` or a `while` is a tensor with more than one element."""


class Deadlock(InvalidKernel):
    """All remaining programs of a launch spin on a value that none of them will write."""
