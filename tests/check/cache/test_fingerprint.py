import re
import sys
from types import ModuleType

import pytest
import torch

from kbench.check.cache.checksum import checksum
from kbench.check.cache.fingerprint import Fingerprint, Unhashable
from tests.support.checks import DEVICES

HEAD = "import dataclasses, enum, functools, os, threading, torch, numpy as np\nimport torch.nn.functional as F\n"


@pytest.fixture
def digest(monkeypatch, tmp_path):
    """Runs source as a new module, under a new name, and returns the fingerprint of its `f`."""
    count = iter(range(100))

    def of(source):
        module = ModuleType(f"module_{next(count)}")
        module.__file__ = str(tmp_path / "table.py")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        torch.manual_seed(0)
        exec(compile(HEAD + source, module.__file__, "exec"), vars(module))
        return Fingerprint(module.f).digest

    return of


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return x + N",
        "K = N\ndef g(x): return x + K\ndef f(x): return [g(each) for each in x]",
        "def f(x, k=N): return x + k",
        "def make(k): return lambda x: x + k\nf = make(N)",
        "f = functools.partial(torch.add, other=N)",
        "f = [torch.relu, torch.tanh, F.gelu, F.softmax, F.softmin][N]",
        "f = [F.softmax, F.softmin, F.log_softmax][N]",
        "f = [torch.Tensor.add, torch.Tensor.sub, torch.Tensor.mul][N]",
        "f = [torch.ops.aten.add, torch.ops.aten.sub, torch.ops.aten.sub.Tensor][N]",
        "W = torch.ones(9000); W[5000] = N\ndef f(x): return x * W",
        "W = torch.ones(2, 2).transpose(0, N - 1)\ndef f(x): return x * W",
        "W = np.full(3, N)\ndef f(x): return x * W",
        "f = torch.nn.Sequential(torch.nn.LSTM(2, 2), torch.nn.Linear(2, 2)); f[1].bias.data[0] = N",
        "f = torch.nn.Dropout().train(N == 1)",
        "f = torch.nn.BatchNorm1d(2); f.running_mean += N",
        "class A:\n  @staticmethod\n  def k(): return N\nclass B(A):\n  def g(self): return super().k()\nf = B().g",
        "@dataclasses.dataclass\nclass C:\n  k: int\nc = C(N)\ndef f(x): return x + c.k",
        "class E(enum.Enum):\n  A = N\ndef f(x): return x + E.A.value",
        "@torch.no_grad()\ndef f(x): return x + N",
        "f = torch.autocast('cpu', enabled=N == 1)(lambda x: x @ x)",
        "@functools.lru_cache\ndef k(): return N\ndef f(x): return x + k()",
        "K = N\n@functools.lru_cache\ndef k(): return K\nk(); K = 0\ndef f(x): return x + k()",
        "K = N\n@functools.cache\ndef k(): return K\nk(); K = 0\ndef f(x): return x + k()",
        "h = type(os)('h'); h.k = N\ndef f(x): return x + getattr(h, 'k')",
        "os.environ['KBENCH_TEST_K'] = 'N'\ndef f(x): return x + int(os.environ['KBENCH_TEST_K'])",
        "import re\nP = re.compile('N')\ndef f(x): return P.match(x)",
        "LOCK = threading.Lock(); S = {'a', N}\ndef f(x):\n  with LOCK: return x in S",
        "def f(x):\n  import math, torch.nn\n  return torch.ops.aten.add(x, N)",
        "class G(torch.autograd.Function):\n  @staticmethod\n  def forward(ctx, x): return x + N\nf = G.apply",
    ],
)
def test_whatever_a_function_reaches_is_in_its_fingerprint(digest, source, monkeypatch):
    monkeypatch.setenv("KBENCH_TEST_K", "")
    one, again, two = (digest(re.sub(r"\bN\b", n, source)) for n in "112")
    assert one == again != two


def test_an_edit_of_a_kernel_in_the_same_file_changes_nothing(digest):
    reference = "def f(x): return F.relu(x)"
    assert digest(f"def kernel(x): return x\n{reference}") == digest(f"def kernel(x):\n  return -x\n\n{reference}")


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n  import helper\n  return helper.f(x)",
        "def f(x): return globals()['g'](x)",
        "def f(x): return torch.ops.mine.add(x)",
        "f = functools.partial(torch.ops.prims.add, 1)",
        "import ctypes\nlibrary = ctypes.CDLL(None)\ndef f(x): return library.abs(x)",
        "W = torch.eye(2).to_sparse()\ndef f(x): return W @ x",
        "numbers = (n for n in range(9))\ndef f(x): return next(numbers)",
    ],
)
def test_what_cannot_be_seen_into_has_no_fingerprint(digest, source):
    with pytest.raises(Unhashable):
        digest(source)


@pytest.mark.parametrize("device", DEVICES)
def test_a_checksum_sees_signs_swaps_and_the_last_byte(device):
    x = torch.randn(3 * 2**11 + 1, dtype=torch.float64, device=device)
    signs, swapped, last = x.clone(), x.clone(), x.clone()
    signs[:2], swapped[[0, 2**11]], last[-1] = -x[:2], x[[2**11, 0]], 0
    sums = [checksum(each.untyped_storage()) for each in (x, x.clone(), signs, swapped, last, x[:0].clone())]
    assert (sums[0], len(set(sums))) == (sums[1], 5)
