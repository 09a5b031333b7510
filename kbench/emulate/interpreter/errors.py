"""What kbench's part of the interpreter raises for a kernel that would not work on a GPU either."""


class InvalidKernel(ValueError):
    pass


class BlockCondition(InvalidKernel):
    """A branch on more than one element."""


class Deadlock(InvalidKernel):
    pass
