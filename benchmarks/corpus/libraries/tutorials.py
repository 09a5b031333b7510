"""Triton's tutorials. Each is a script, and holds its own test."""

import ast
import importlib.util
from functools import cache
from pathlib import Path

from torch import Tensor

from kbench import spec
from kbench.spec import Call, between

from ..criteria import allclose
from ..entry import Entry, Function, Learnt
from ..references import attend, distances, layer_norm, softmax, wide

SCORE_SCALE = 0.5
SOFTMAX, MATMUL, LAYER_NORM = "02-fused-softmax.py", "03-matrix-multiplication.py", "05-layer-norm.py"
ATTENTION, GROUPED, PERSISTENT = "06-fused-attention.py", "08-grouped-gemm.py", "09-persistent-matmul.py"


def definition(script: Path, name: str) -> Function:
    """Runs the statements of a script that a function needs, and returns it. Tests and benchmarks do not run."""
    statements = ast.parse(script.read_text("utf-8")).body
    end = next(index for index, each in enumerate(statements) if name in _bound(each))
    needed, chosen = {name}, list[ast.stmt]()
    while len(chosen) < len(chosen := [each for each in statements[: end + 1] if _bound(each) & needed]):
        needed |= {node.id for each in chosen for node in ast.walk(each) if isinstance(node, ast.Name)}
    scope = {"__name__": script.stem, "__file__": str(script)}
    exec(compile(ast.Module(chosen, []), script, "exec"), scope)
    return scope[name]  # type: ignore[return-value]


def _bound(statement: ast.stmt) -> set[str]:
    """Returns the names that a top-level statement gives a value."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {each.asname or each.name.partition(".")[0] for each in statement.names}
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


@cache
def load(file: str, name: str) -> Function:
    """Returns a function of a tutorial, from the folder `tutorials` on Python's path."""
    if not (package := importlib.util.find_spec("tutorials")) or not package.submodule_search_locations:
        raise ModuleNotFoundError("the folder of the libraries has no tutorials/")
    return definition(Path(package.submodule_search_locations[0]) / file, name)


def _fused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    result: Tensor = load(ATTENTION, "attention")(q, k, v, True, SCORE_SCALE, False)
    if result.requires_grad:  # its backward asserts that the incoming gradient is contiguous
        result.register_hook(lambda incoming: incoming.contiguous())
    return result


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(wide(q) @ wide(k).mT * SCORE_SCALE, v, distances(q, k) >= 0)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def matmuls(lefts: list[Tensor], rights: list[Tensor]) -> list[Tensor]:
    return [a @ b for a, b in zip(lefts, rights, strict=True)]


def entries(small: bool) -> dict[str, Entry]:
    m, n, k = (20, 40, 136) if small else (300, 520, 1000)
    tokens, groups = ((1, 1, 128, 64), [128]) if small else ((2, 2, 384, 64), [384, 256, 128])  # whole blocks only
    centred, positive = between(-0.5, 0.5), between(0, 1)
    return {
        "attention": Entry(
            _fused_attention,
            attention,
            Call(*(Learnt(tokens, "fp16", scale=0.5) for _ in range(3))),
            allclose(0.01, 0),
            ATTENTION,
        ),
        "softmax": Entry(
            lambda x: load(SOFTMAX, "softmax")(x),
            softmax,
            Call(spec.Tensor((m, 781), "fp32")),
            allclose(1e-8, 1e-5),
            SOFTMAX,
        ),
        "matmul": Entry(
            lambda a, b: load(MATMUL, "matmul")(a, b),
            matmul,
            Call(spec.Tensor((m, k), "fp16", values=centred), spec.Tensor((k, n), "fp16", values=centred)),
            allclose(0.01, 0),
            MATMUL,
        ),
        "layer_norm": Entry(
            lambda x, weight, bias: load(LAYER_NORM, "layer_norm")(x, weight.shape, weight, bias, 1e-5),
            layer_norm,
            Call(
                Learnt((m, k), "fp16", arrange=lambda x: x / 2 - 2.3),
                *(Learnt((k,), "fp16", values=positive) for _ in range(2)),
            ),
            allclose(0.1, 0, out0=(0.01, 0)),  # the test has 0.01 for gradients too, but a tenth of the incoming one
            LAYER_NORM,
        ),
        "grouped_gemm": Entry(
            lambda lefts, rights: load(GROUPED, "group_gemm_fn")(lefts, rights),
            matmuls,
            Call(*([spec.Tensor((size, size), "fp16", values=positive) for size in groups] for _ in range(2))),
            allclose(0.01, 0.01),
            GROUPED,
        ),
        "persistent_matmul": Entry(
            lambda a, b: load(PERSISTENT, "matmul_persistent")(a, b),
            matmul,
            Call(spec.Tensor((m, k), "fp16"), spec.Tensor((n, k), "fp16").view(lambda b: b.T)),
            allclose(1.0, 1e-5),
            PERSISTENT,
        ),
    }
