"""Whose fault an exception is: the kernel's, the table's, or nobody's."""

from ...calls.memory import is_out_of_memory
from ...formats.tables import OpInfoTable
from ...loading import tracebacks
from ...model.implementation import Implementation
from ...model.outcome import TABLE_STAGES, Cause, Outcome, Stage
from ...model.sweeps import Case
from ...model.text import one_line


def outcome_of(error: Exception, stage: Stage, case: Case, implementation: Implementation) -> Outcome:
    """For one that is not a kernel's way to decline the case."""
    root, table, out_of_memory = tracebacks.root_cause(error), implementation.table, is_out_of_memory(error)
    kind, message = type(root).__name__, one_line(tracebacks.message(root), 400)
    if stage in TABLE_STAGES and not out_of_memory:
        if case.stress:
            return Outcome(Cause.MEANINGLESS, f"the table does not take these inputs: {kind}")
        if stage is Stage.REFERENCE and isinstance(table, OpInfoTable):
            return Outcome(Cause.TORCH_REFUSES, message)
        if table.is_users:
            line = tracebacks.in_table(error, case.sweep.declared_at)
            return Outcome(Cause.EXCEPTION, message, stage=stage, error=kind, location=line, in_table=True)
    has_user_code = table.is_users or not implementation.rules.strict
    cause = Cause.OUT_OF_MEMORY if out_of_memory else Cause.EXCEPTION
    return Outcome(
        cause, message, stage=stage, error=kind, location=tracebacks.locate(error) if has_user_code else None
    )
