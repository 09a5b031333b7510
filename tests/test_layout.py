"""The rules of docs/development.md that import-linter cannot check."""

import ast

import pytest

from tests.support.commands import ROOT

SOURCES = [each for folder in ("kbench", "kernels", "cases") for each in sorted((ROOT / folder).rglob("*.py"))]
# These belong to the standard library.
NOT_OF_TORCH = {"_replace", "_asdict", "_fields", "_make", "_value_", "_getframe", "_exit", "_run_exitfuncs"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    """Yields each private module of torch or Triton that is imported, and each private attribute of another object."""
    tree = ast.parse(source)
    defined = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    defined |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    yield from (node.attr for node in attributes if is_private(node.attr) and node.attr not in defined | NOT_OF_TORCH)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for path in (f"{getattr(node, 'module', '')}.{each.name}".strip(".") for each in node.names):
                if path.startswith(("torch.", "triton.")) and any(map(is_private, path.split("."))):
                    yield path


@pytest.mark.parametrize(
    "source", ["x._version", "torch._C.f()", "from torch.utils._pytree import a", "import torch._a"]
)
def test_a_private_name_is_noticed(source):
    assert list(private_names(source))


def test_private_names_of_torch_and_triton_are_used_only_in_compat():
    outside = (each for each in SOURCES if "_compat" not in each.parts)
    found = {str(each.relative_to(ROOT)): set(private_names(each.read_text())) for each in outside}
    assert {file: names for file, names in found.items() if names} == {}
