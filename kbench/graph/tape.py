"""Records all the operators of a whole program, such as a test, with the tensors that no operator can make again.

Those are random tensors, tensors from before the recording, and what a kernel has written. Each is copied, and enters
the graph as a constant. So any tensor of the program can be replayed, and the kernels' writes behind it are known.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch

from .._compat.aten_overrides import torchs_own_kernels
from .._compat.dispatch import is_in_backward, is_overload, without_dispatch_modes
from .._compat.overrides import without_function_modes
from ..calls.cuda_graphs import is_capturing
from ..calls.dispatch import UNINITIALISED, bits, has_tag, is_plain, tensors_in
from .nodes import Graph, Node, Storage, Value
from .operators import ATTENTION, reads_no_element
from .record import Recorder

T = TypeVar("T")

MAX_NODES = 200_000  # a replay of so many takes seconds, and a tolerance needs about ten

Checksums = dict[tuple[torch.dtype, int], set[int]]  # by the dtype and the number of elements


class Kept(NamedTuple):
    """A tensor of the program as it was at one moment."""

    value: Value
    tensor: torch.Tensor
    writes: int  # a bit for each write of a kernel's on which it depends


class _TooMuch(Exception):
    pass


class Tape(Recorder):
    """A dispatch mode that records without changing a result. If it cannot go on, it stops and says why."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.stopped = ""  # the reason
        self.fault: Exception | None = None  # of its own, if that is the reason
        self.by_kernels: set[Value] = set()  # the constants that a kernel wrote
        self.outside: set[Value] = set()  # the constants of unknown origin, which other code may have computed
        self.in_backward: set[Node] = set()
        self.launched_on: Checksums = defaultdict(set)  # of kernels' float arguments that no kernel had made
        self.launched_on_writes = 0  # a bit for each write of a kernel's that a later launch was given
        self.on_call: Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None] = lambda *call: None
        self._copied_bytes, self._max_bytes = 0, max_bytes
        self._writes: dict[Storage, int] = defaultdict(int)
        self._unwritten: dict[Storage, set[Value]] = {}  # from `empty`, with the views that have been read
        self._launches = 0
        self._is_inside = False  # an operator or a launch

    def graph(self, outputs: dict[str, Value]) -> Graph:
        """Returns the graph behind some kept values. It has no inputs, only constants."""
        return Graph({}, self.nodes, outputs, self.constants, self.opaque, self.steering).pruned(outputs)

    def keep(self, tensor: torch.Tensor) -> Kept | None:
        """Copies a tensor as it is now, and gives it a value that no later write changes. None if stopped."""

        def keep() -> Kept:
            source = self._argument(tensor)
            self._notice_hidden_write(tensor, source)
            value = Value(source.shape, source.dtype, source.device)
            self.nodes.append(Node(torch.ops.aten.clone.default, [source], {}, [value]))
            return Kept(value, self._copy(tensor), self._writes[source.storage])

        return self._safely(keep)

    def writes_behind(self, tensor: torch.Tensor) -> int:
        """Returns a bit for each write of a kernel's behind a tensor, or -1 for an unwritten one from `empty`."""
        value = self.find(tensor) if is_plain(tensor) else None
        return 0 if value is None else self._writes[value.storage] or -(value.storage in self._unwritten)

    @contextmanager
    def launching(self, arguments: Sequence[object]) -> Iterator[None]:
        """Treats the block as one launch of a kernel on these arguments, and records no operator inside it."""
        self._launches += 1
        if self._is_inside:
            yield
            return
        tensors = _with_elements(arguments)
        before = self._safely(lambda: self._before_launch(tensors))
        self._is_inside = True
        try:
            with without_dispatch_modes(), torchs_own_kernels():
                yield
        finally:
            self._is_inside = False
        if before:
            self._safely(lambda: self._after_launch(tensors, before))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_overload(func) and func.namespace != "aten":  # a custom operator, whose kernel is in any language
            self._safely(lambda: self._note_checksums(_with_elements((args, kwargs))))
        made = super().__torch_dispatch__(func, types, args, kwargs)
        if is_overload(func):
            self.attempt(lambda: self.on_call(func, args, kwargs or {}, made))
        return made

    def bypass(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)  # its results become constants of unknown origin when they are read

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        node, launches = self._safely(lambda: self._begin(operator, args, kwargs)), self._launches
        self._is_inside = True
        try:
            made = operator(*args, **kwargs)
        finally:
            self._is_inside = False
        if node:
            self._safely(lambda: self._end(node, args, kwargs, made, has_launched=self._launches > launches))
        return made

    def constant(self, tensor: torch.Tensor, is_opaque: bool) -> Value:
        value = super().constant(tensor, is_opaque)
        if value in self.constants:
            self.constants[value] = self._copy(tensor)
            self.outside.add(value)
        return value

    def _begin(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        if len(self.nodes) > MAX_NODES:
            raise _TooMuch(f"it calls more than {MAX_NODES:,} operators")
        node = self.begin(operator, args, kwargs)
        if self._unwritten and not (operator.is_view or reads_no_element(node)):
            for tensor in tensors_in((args, kwargs)):
                if (value := self.find(tensor)) and value not in node.written:
                    self._notice_hidden_write(tensor, value)
        return node

    def _end(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any], made: Any, has_launched: bool) -> None:
        replaces_all = node.written and node.name in ("zero", "fill", "copy") and _fills_its_storage(args[0])
        writes = 0
        for each in () if reads_no_element(node) else node.operands[1:] if replaces_all else node.operands:
            writes |= self._writes[each.storage]
        if replaces_all:  # as when a gradient is cleared between the two sides
            self._writes[node.written[0].storage] = 0
        is_random = has_tag(node.operator, torch.Tag.nondeterministic_seeded) and node.name not in ATTENTION
        if has_launched:  # a library has replaced torch's own operator; what that wrote is no input any more
            self._note_checksums([x for x in _with_elements((args, kwargs)) if self.find(x) not in node.written])
        if is_random or has_launched:
            for tensor in tensors_in(made):
                self._overwritten(tensor, writes, by_kernel=has_launched)
            return
        self.end(node, args, made)
        if node.name in UNINITIALISED:
            self._unwritten[node.made[0].storage] = set()
        if is_in_backward():
            self.in_backward.add(node)
        for each in (*node.made, *node.written):
            self._writes[each.storage] |= writes
        for each in node.written:
            self._unwritten.pop(each.storage, None)

    def _notice_hidden_write(self, tensor: torch.Tensor, value: Value) -> None:
        """Takes a tensor from `empty` that is read, although no operator has written it, for a kernel's output."""
        if value not in (read := self._unwritten.get(value.storage, {value})) and tensor.numel():
            read.add(value)
            self._overwritten(tensor, 0, by_kernel=True)

    def _before_launch(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        for each in tensors:
            self._argument(each)  # so that one from outside is copied before the kernel changes it
        return self._note_checksums(tensors)

    def _after_launch(self, tensors: Sequence[torch.Tensor], before: Sequence[int]) -> None:
        writes = 0
        for each in tensors:
            writes |= self._writes[self.define(each).storage]
        self.launched_on_writes |= writes
        for tensor, old, new in zip(tensors, before, checksums(tensors), strict=True):
            if new != old:
                self._unwritten.pop(self.define(tensor).storage, None)
                self._overwritten(tensor, writes, by_kernel=True)

    def _note_checksums(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        sums = checksums(tensors)
        for tensor, total in zip(tensors, sums, strict=True):
            if tensor.is_floating_point() and not self.writes_behind(tensor):
                self.launched_on[tensor.dtype, tensor.numel()].add(total)
        return sums

    def _overwritten(self, tensor: torch.Tensor, writes: int, by_kernel: bool) -> None:
        """Records that a tensor has got elements which a replay cannot compute."""
        is_new, value = self.find(tensor) is None, self.define(tensor)
        copy = value if is_new else Value(value.shape, value.dtype, value.device)
        self.constants[copy] = self._copy(tensor)
        if not is_new:
            self.nodes.append(Node(torch.ops.aten.copy_.default, [value, copy], {}, [value], [value]))
        if by_kernel:
            writes |= 1 << len(self.by_kernels)
            self.by_kernels.add(copy)
        self._writes[value.storage] |= writes

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        self._copied_bytes += tensor.nbytes if is_plain(tensor) else 0
        if self._copied_bytes > self._max_bytes:
            raise _TooMuch("there is no memory for copies of its tensors")
        return tensor.detach().clone()

    def attempt(self, step: Callable[[], T]) -> T | None:
        """Returns the result of a step of the recording. If that raises, the tape stops, and the program goes on."""
        try:
            return step()
        except _TooMuch as limit:
            self.stopped = str(limit)
        except Exception as error:
            self.stopped, self.fault = "kbench could not record it", error
        return None

    def _safely(self, step: Callable[[], T]) -> T | None:
        """Attempts a step out of the sight of other modes, unless the tape has stopped."""
        if torch.cuda.is_initialized() and is_capturing(torch.device("cuda")):
            self.stopped = "it captures a CUDA graph"
        if self.stopped:
            return None
        with without_dispatch_modes(), without_function_modes(), torchs_own_kernels(), torch.no_grad():
            return self.attempt(step)


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes()


def _with_elements(arguments: Any) -> list[torch.Tensor]:
    return [each for each in tensors_in(arguments) if is_plain(each) and each.numel()]


def checksums(tensors: Sequence[torch.Tensor]) -> list[int]:
    """Returns the sum of each tensor's bits, with one wait for the device. It is the same for a permuted copy."""
    sums = [bits(each).sum(dtype=torch.int64).to(tensors[0].device) for each in tensors]
    return torch.stack(sums).tolist() if sums else []
