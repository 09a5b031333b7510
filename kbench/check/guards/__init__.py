"""The guards, each of which looks for one kind of fault. To add one, subclass `Guard` and list it here."""

from .aliasing import Aliasing, ReusedOutput
from .autotuning import Autotuning
from .bands import GuardBands
from .determinism import Determinism
from .form import ResultForm
from .fresh_values import Completion, FreshValues
from .gradients import AccumulatedGradients, IncomingLayouts, MissingGradients
from .graph_replay import GraphReplay
from .guard import Guard
from .inputs import InputForm, InputValues
from .refusal import Refusal
from .values import Values
from .wear import Wear

# The first guard to raise names the cause, so a cause comes before its symptoms.
GUARDS: list[type[Guard]] = [
    # These inspect each call.
    GuardBands,
    Refusal,
    MissingGradients,
    ResultForm,  # the guards below may rely on the reference's shapes and dtypes
    Aliasing,
    InputForm,
    Completion,
    Values,
    InputValues,  # overwrites the written arguments, so the guards below cannot read their values
    ReusedOutput,
    # These make further calls.
    FreshValues,
    Determinism,
    AccumulatedGradients,
    IncomingLayouts,
    Autotuning,
    GraphReplay,
    Wear,
]
