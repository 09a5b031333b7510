"""Every option that says what a run does, each declared once.

These follow from a declaration: the command line's flag and its help, the keyword of `Session.run` and `make_test`,
the key in a result file's `selection` or `settings` column, the check of `--resume`, and the command that repeats a
row. A test holds the tables of docs/commands.md to them, and prints the text to paste.

To add an option, put an `Option` at the end of one of the three lists, and give that list's class the field that
your code will read. `--precision`, for example, is the last entry of `SETTINGS_OPTIONS`, and `Settings.precision`.

Options that only affect how a command prints or compares, such as `--format`, are in cli/options.py.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from . import dtypes
from . import option_types as types
from .layouts import parse_layout
from .option_types import OptionType, comma_list, single
from .targets import parse_target

DEFAULT_TIMEOUT_S = 120.0  # a judgement: room to compile and autotune one case, against the wait for each hang

# What may take an option. `Session.run` takes those of RUN, with their plain defaults.
RUN, GATE, PROFILE, INSPECT, LIST, MAKE_TEST = "run", "gate", "profile", "inspect", "list", "make_test"


@dataclass(frozen=True)
class Option:
    """One option of a run: its spelling, its type, the commands that take it, and where its value goes."""

    flag: str  # without a leading dash, it is the positional argument
    metavar: str  # stands for the value in the help; empty for a switch
    help: str
    type: OptionType
    commands: tuple[str, ...]
    field: str  # of `Selection`, `Settings` or `Request`, which gets the parsed value
    json_key: str = ""  # in the `selection` or `settings` column, if it is recorded. Files hold it: never change one.
    default: Any = None
    # Attributes above that differ on one command's command line.
    except_in: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    @property
    def keyword(self) -> str:
        """The option's name in Python, such as `no_time` for `--no-time`."""
        return self.flag.lstrip("-").replace("-", "_")

    @property
    def is_positional(self) -> bool:
        return not self.flag.startswith("-")

    @property
    def is_switch(self) -> bool:
        return self.type.cli_type is bool

    @property
    def label(self) -> str:
        """The option's name in error messages."""
        return "the operator" if self.is_positional else self.flag


# The order of a list is that of the keys in its column, which `merge` compares as text. So add only at the end.
# fmt: off

# Which cases and kernels run. These fill a `Selection`.
SELECTION_OPTIONS = [
    Option("ops", "OP", "Operators, or torch:NAME; all by default.",
           comma_list(str), (RUN, GATE, PROFILE, INSPECT, LIST, MAKE_TEST), field="ops", json_key="ops"),
    Option("--dtype", "D", "Such as bf16, fp32 or int8.",
           comma_list(dtypes.parse), (RUN, GATE, PROFILE, INSPECT, LIST), field="dtypes", json_key="dtypes"),
    Option("--shape", "SHAPE", "Such as 4096x4096; it need not be in a table.",
           types.SHAPES, (RUN, GATE, PROFILE, INSPECT, LIST), field="shapes", json_key="shapes"),
    Option("--layout", "L",
           "contiguous, transposed, channels-last, permuted, swapped, batch-inner, stepped, padded, misaligned, "
           "broadcast or expanded.",
           comma_list(parse_layout), (RUN, GATE, PROFILE, INSPECT, LIST), field="layouts", json_key="layouts"),
    Option("-k", "TEXT", "Cases whose id is or contains TEXT.",
           comma_list(str), (RUN, GATE, PROFILE, INSPECT, LIST), field="keywords", json_key="keywords"),
    Option("--backend", "B", "triton, cuda, cpu, interpret, torch, compile, flaggems, or one of your table's impls.",
           comma_list(str), (RUN, GATE, PROFILE, INSPECT), field="backends", json_key="backends",
           except_in={INSPECT: {"help": "triton, or one of your table's impls."}}),
    Option("--suite", "NAME", "smoke, default or full.",
           types.SUITE, (RUN, GATE, PROFILE, INSPECT, LIST, MAKE_TEST), field="suite", json_key="suite"),
    Option("--device", "DEVICE", "cpu, cuda or cuda:N; the first GPU if there is one.",
           types.DEVICE, (RUN, GATE, PROFILE, LIST, MAKE_TEST), field="device", json_key="device",
           except_in={RUN: {"type": types.DEVICES, "help": "cpu, cuda or cuda:N; several GPUs share the work."}}),
    Option("--impl", "FILE.py:FUNCTION",
           "Your kernel, in the place of ours; or package.module:name; or a problem's solution, or a folder of them.",
           types.ENTRY_POINTS, (RUN, GATE, PROFILE, INSPECT, MAKE_TEST), field="impls", json_key="impls"),
    Option("--cases", "FILE.py",
           "A table of your own; a KernelBench, SOL-ExecBench or FlashInfer problem; or a folder.",
           types.PATHS, (RUN, GATE, PROFILE, INSPECT, LIST, MAKE_TEST), field="cases", json_key="cases"),
    Option("--shard", "I/N", "Run part I of N, for `kbench merge`.",
           types.SHARD, (RUN,), field="shard", json_key="shard"),
    Option("--target", "GPU", "sm_80, sm_90, sm_100 or gfx942.",
           single(parse_target), (INSPECT,), field="target", json_key="target",
           except_in={INSPECT: {"default": "sm_90"}}),
    Option("--set", "NAME=VALUE", "Replace an axis of the table, as in m=4096.",
           types.AXES, (RUN, GATE, PROFILE, INSPECT, LIST, MAKE_TEST), field="axes", json_key="set"),
    Option("--stress", "", "Add cases with other values, sizes, layouts, scalars and gradients.",
           types.SWITCH, (RUN, GATE, LIST, MAKE_TEST), field="stress", json_key="stress", default=False),
]

# How each case is checked and timed. These fill a `Settings`, which every job carries to its worker.
SETTINGS_OPTIONS = [
    Option("--seed", "N", "Inputs come from this and the case's id.",
           types.SEED, (RUN, GATE, PROFILE, MAKE_TEST), field="seed", default=0,  # recorded in a column of its own
           except_in={GATE: {"default": None,
                             "help": "Inputs come from this; the baseline file's, or 0, by default."}}),
    Option("--no-time", "", "Check only.",
           types.OFF_SWITCH, (RUN,), field="timed", json_key="timed", default=False),
    Option("--no-guards", "", "Check one plain call, as a memory checker or a profiler needs.",
           types.OFF_SWITCH, (RUN,), field="guards", json_key="guards", default=False),
    Option("--timeout", "S", "Seconds after which a case counts as hung.",
           types.POSITIVE_SECONDS, (RUN, GATE, PROFILE, INSPECT, MAKE_TEST), field="timeout_s", json_key="timeout",
           default=DEFAULT_TIMEOUT_S),
    Option("--jobs", "N", "Processes that compile GPU kernels; one a core, up to 16, by default.",
           types.JOB_COUNT, (RUN, GATE, INSPECT), field="compilers"),
    Option("--precision", "NAME", "The format that a kernel may round to, such as tf32; it replaces the table's.",
           types.PRECISION, (RUN, GATE, PROFILE), field="precision", json_key="precision"),
]

# Where the run happens and what it writes. These fill a `Request`, and are not recorded.
REQUEST_OPTIONS = [
    Option("--out", "FILE", "The result file; a new one in results/runs by default.",
           single(str), (RUN, GATE, PROFILE, INSPECT), field="out",
           except_in={GATE: {"help": "Save the new run as a result file."},
                      PROFILE: {"help": "Save the rows, whose timelines `kbench report --html` draws."}}),
    Option("--resume", "", "Finish an interrupted run in its file.",
           types.SWITCH, (RUN,), field="resume", default=False),
    Option("--shrink", "S", "The most seconds to spend on shrinking failures to scripts; 0 for none.",
           types.SECONDS, (RUN,), field="shrink_s", default=0,
           except_in={RUN: {"default": 20}}),
    Option("--ray", "ADDRESS", "Spread the work over this Ray cluster.",
           single(str.strip), (RUN,), field="ray"),
]

# fmt: on

OPTIONS = [*SELECTION_OPTIONS, *SETTINGS_OPTIONS, *REQUEST_OPTIONS]


def options_taken_by(command: str) -> list[Option]:
    """Returns the options of one command, with the help and the defaults that they have there."""
    return [replace(each, **each.except_in.get(command, {})) for each in OPTIONS if command in each.commands]


def json_values(options: list[Option], parsed: object) -> dict[str, Any]:
    """Returns the recorded fields of a `Selection` or a `Settings`, by their JSON keys."""
    return {each.json_key: each.type.to_json(getattr(parsed, each.field)) for each in options if each.json_key}
