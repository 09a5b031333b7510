"""The widest global load and store through each pointer of a kernel, found by tracing addresses back to parameters.

A kernel's widest access alone would hide one operand going narrow, and its narrowest would blame every masked tail.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from ...model.targets import UNTRACED, Widths

_VALUE = re.compile(r"%[\w.$-]+")

# For each instruction that can make an address: the operands that may hold its pointer.
_ALL, _FIRST, _LAST = slice(None), slice(1), slice(-1, None)
_PTX_POINTER_OPERANDS = {
    "sub": _FIRST,
    "mad": _LAST,
    **dict.fromkeys(("add", "mov", "cvta", "selp", "and", "or"), _ALL),
}
_LLVM_POINTER_OPERANDS = {
    **dict.fromkeys(("getelementptr", "sub", "ptrtoint", "inttoptr", "bitcast", "addrspacecast", "freeze"), _FIRST),
    **dict.fromkeys(("phi", "select", "add", "and", "or", "shufflevector"), _ALL),
    **dict.fromkeys(("insertelement", "extractelement", "insertvalue", "extractvalue"), _ALL),
}
_LLVM_TYPE = r"(?:<(\d+) x )?(i\d+|half|bfloat|float|double|ptr)\b"
_LLVM_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}


class _DataFlow:
    """A graph of which values are computed from which, to trace each address back to a pointer parameter."""

    def __init__(self) -> None:
        self._parameters: dict[str, str] = {}
        self._users: dict[str, list[str]] = defaultdict(list)  # the values that are made from each
        self._accesses: list[tuple[bool, str, int]] = []

    def name_parameters(self, parameters: Sequence[str], names: Sequence[str]) -> None:
        """Gives the IR's pointer parameters their names in the source. Triton's scratch pointers follow, unnamed."""
        self._parameters.update(zip(parameters, names, strict=False))

    def assign(self, value: str, sources: Sequence[str]) -> None:
        """Records that `value` is computed from `sources`."""
        for source in sources:
            self._users[source].append(value)

    def access(self, is_store: bool, address: str, width: int) -> None:
        """Records a global load or store of `width` bytes through the value `address`."""
        self._accesses.append((is_store, address, width))

    def widths(self) -> tuple[Widths, Widths]:
        """Returns the widest load and the widest store through each pointer parameter, in bytes."""
        origins: dict[str, set[str]] = defaultdict(set)
        for parameter, name in self._parameters.items():
            waiting = [parameter]
            while waiting:
                if name not in origins[value := waiting.pop()]:
                    origins[value].add(name)
                    waiting += self._users[value]
        widest: dict[tuple[bool, str], int] = defaultdict(int)
        for is_store, address, width in self._accesses:
            for name in origins[address] or [UNTRACED]:
                widest[is_store, name] = max(widest[is_store, name], width)
        names = [*self._parameters.values(), UNTRACED]
        loads, stores = ({name: widest[kind, name] for name in names if widest[kind, name]} for kind in (False, True))
        return loads, stores


def widths_in_ptx(ptx: str, pointers: Sequence[str]) -> tuple[Widths, Widths]:
    """Returns the widest load and the widest store through each named pointer in NVIDIA's PTX, in bytes."""
    flow = _DataFlow()
    for number, function in enumerate(re.split(r"(?=\.(?:entry|func)\b)", re.sub(r"//.*", "", ptx))):
        if function.startswith(".entry"):
            flow.name_parameters(re.findall(r"\.ptr \.global \.align \d+ (\w+)", function), pointers)
        text = function.replace("%rd", f"%rd{number}_")  # each function has registers of its own
        for opcode, operands in re.findall(r"^[\s{]*(?:@\S+\s+)?([a-z][\w.:]+)\s+([^;\n]*);", text, re.MULTILINE):
            _trace_ptx_instruction(flow, opcode.split("."), operands)
    return flow.widths()


def _trace_ptx_instruction(flow: _DataFlow, words: list[str], operands: str) -> None:
    addresses, values = re.findall(r"\[\s*([%\w]+)", operands), _VALUE.findall(operands)
    if words[:2] == ["ld", "param"]:
        flow.assign(values[0], addresses)
    elif words[0] in ("ld", "st") and "global" in words:
        lanes = next((int(word[1:]) for word in words if re.fullmatch(r"v\d+", word)), 1)
        flow.access(words[0] == "st", addresses[0], lanes * int(re.sub(r"\D", "", words[-1])) // 8)
    elif words[:2] == ["cp", "async"] and words[2] in ("ca", "cg"):
        flow.access(False, addresses[1], int(operands.split(",")[2], 0))
    elif words[0] in _PTX_POINTER_OPERANDS and values and values[0].startswith("%rd"):  # 32 bits hold no pointer
        sources = operands.split(",")[1:][_PTX_POINTER_OPERANDS[words[0]]]
        flow.assign(values[0], _VALUE.findall(" ".join(sources)))


def widths_in_llvm(llir: str, pointers: Sequence[str]) -> tuple[Widths, Widths]:
    """Returns the widest load and the widest store through each named pointer in AMD's LLVM IR, in bytes.

    The IR is read because AMD's assembly reuses its registers too freely to trace.
    """
    flow = _DataFlow()
    for number, function in enumerate(re.split(r"^(?=define )", llir, flags=re.MULTILINE)[1:]):
        head, *lines = function.partition("\n}")[0].replace("%", f"%{number}_").splitlines()
        if "amdgpu_kernel" in head:
            flow.name_parameters(re.findall(rf"ptr addrspace\(1\)[^%]*({_VALUE.pattern})", head), pointers)
        for line in lines:
            _trace_llvm_instruction(flow, line.strip())
    return flow.widths()


def _trace_llvm_instruction(flow: _DataFlow, line: str) -> None:
    result, _, instruction = line.partition(" = ") if line.startswith("%") else ("", "", line)
    opcode = instruction.partition(" ")[0]
    called = re.search(r"@llvm\.(?:amdgcn\.raw\.ptr\.buffer|masked)\.(load|store)\.(?!lds|async)", instruction)
    if called or opcode in ("load", "store"):
        is_store = (called[1] if called else opcode) == "store"
        moved = re.search(
            _LLVM_TYPE, instruction[called.end() :].partition("(")[2] if called and is_store else instruction
        )
        addresses = re.findall(rf"ptr addrspace\([18]\) (?:\w+ )*({_VALUE.pattern})", instruction)
        if moved and addresses:
            size = _LLVM_BYTES.get(moved[2]) or max(int(moved[2][1:]) // 8, 1)
            flow.access(is_store, addresses[-1], int(moved[1] or 1) * size)
    elif "make.buffer.rsrc" in instruction or "readfirstlane" in instruction:
        flow.assign(result, _VALUE.findall(instruction)[:1])
    elif opcode in _LLVM_POINTER_OPERANDS:
        flow.assign(result, _VALUE.findall(instruction)[_LLVM_POINTER_OPERANDS[opcode]])
