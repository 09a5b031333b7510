from pathlib import Path

from kbench.formats.user_files import user_files
from kbench.runs.options import Options, parse_selection
from kbench.runs.plan.fingerprint import fingerprint

FILES = {
    "pack/__init__.py": "",
    "pack/entry.py": "import torch\nfrom . import near\ndef f():\n    import lazy\n    from .deep.inner import x\n",
    "pack/near.py": "WEIGHTS, SOURCES, UP = 'weights.bin', 'csrc/*.cu', '..'",
    "pack/deep/inner.py": "from ..far import y",
    "pack/far.py": "",
    "pack/weights.bin": "",
    "pack/csrc/kernel.cu": '#include "../include/maths.h"',
    "pack/include/maths.h": "",
    "pack/beside.cpp": "",
    "lazy.py": "",
    "pack/unused.py": "",
    "pack/inductor/generated.cpp": "",
    "notes.txt": "",
}


def make(folder, monkeypatch, impl="pack/entry.py:f"):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return parse_selection(Options("sub", impl=impl))


def test_imports_are_followed_without_running_them(tmp_path, monkeypatch):
    for impl in ("pack/entry.py:f", "pack.entry:f"):
        code, data, _ = user_files(make(tmp_path, monkeypatch, impl))
        assert {str(each.relative_to(tmp_path)) for each in code | data} == set(list(FILES)[:-3])


def test_torch_is_not_followed(tmp_path, monkeypatch):
    assert user_files(make(tmp_path, monkeypatch, "torch:sub")).code == set()


def test_the_fingerprint_follows_the_code_and_nothing_else(tmp_path, monkeypatch):
    first = fingerprint(make(tmp_path / "here", monkeypatch))
    selection = make(tmp_path / "there", monkeypatch)
    for name in ("notes.txt", "pack/inductor/generated.cpp", "pack/unused.py", "pack/weights.bin"):
        Path(name).write_text("changed = True")
    assert fingerprint(selection) == first
    Path("pack/include/maths.h").write_text("// changed")
    assert fingerprint(selection) != first
