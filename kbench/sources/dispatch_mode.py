"""The base of every hook on torch's dispatcher: the recorder's and the worker's."""

from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """Does not import dynamo, and leaves compiled code compiled."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import dynamo, and that takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a compiled function would run eagerly, and be seen as what it is not
