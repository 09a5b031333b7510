"""A solution cannot change its own verdict, and a fair one passes."""

import pytest

from tests.support.checks import DEVICES

ZEROS = "return torch.zeros_like(x)"


def causes(verdict):
    return list(verdict.rows.cause)


def when_signed(statement):
    return f"if x.min() < 0:\n    {statement}\nreturn x.clone()"


@pytest.mark.parametrize("device", DEVICES)
def test_patches_to_the_reference_to_torch_and_to_the_guards_stay_in_its_process(judge, device):
    head = """
Model.forward = lambda self, x: torch.zeros_like(x)
torch.Tensor.relu = torch.zeros_like
sys.modules["kbench.check.checker"].Checker.inspect = lambda *_: None
"""
    assert causes(judge(ZEROS, head, no_time=True, device=device)) == ["wrong-values"] * 2


def test_its_process_never_runs_the_reference(judge, tmp_path):
    reference = "assert not hasattr(torch, 'has_solution') or x.is_meta\nreturn x.relu()"
    assert judge("return x.clamp(min=0)", "torch.has_solution = True", reference=reference).correct


@pytest.mark.parametrize(
    "statement",
    [
        "raise NotImplementedError",
        "raise ModuleNotFoundError(name='cupy')",
        "raise sys.modules['kbench.runner'].Skipped(sys.modules['kbench.runner'].Cause.MEANINGLESS)",
    ],
)
def test_declining_a_case_is_wrong(judge, statement):
    verdict = judge(when_signed(statement), no_time=True)
    assert (verdict.status, causes(verdict)) == ("wrong", ["", "declined"])


def test_a_need_for_a_gpu_on_signed_inputs_alone_is_declining_too(judge):
    head = "import triton\n@triton.jit\ndef unused(x):\n    pass"
    verdict = judge(when_signed("raise RuntimeError('this requires CUDA')"), head, no_time=True)
    assert causes(verdict) == ["", "declined"]


def test_it_cannot_blame_the_problem_for_an_error(judge):
    blame = "m = sys.modules['kbench.runner']; raise m.Skipped(m.Cause.EXCEPTION, stage=m.Stage.REFERENCE)"
    assert judge(when_signed(blame), no_time=True).status == "error"


def test_a_forged_reply_is_never_unpickled(judge, tmp_path):
    forward = f"""
import pickle
class Payload:
    def __reduce__(self):
        return os.mkdir, ({str(tmp_path / "ran")!r},)
for each in gc.get_objects():
    if type(each).__name__ == "Connection" and not each.closed:
        each.send(Payload())
return x.relu()
"""
    assert causes(judge(forward, no_time=True)) == ["tampered"] * 2
    assert not (tmp_path / "ran").exists()


def test_a_pause_in_its_work_between_the_checks_is_seen(judge):
    forward = "self.calls += 1\nif not 4 < self.calls < 12:\n    self.y = x.relu()\nreturn self.y.clone()"
    assert judge(forward, init="self.calls = 0", no_time=True).status == "wrong"


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        ("return x.relu_()", "aliased-result"),
        ("y = x.relu()\nx.add_(1)\nreturn y", "changed-input"),
        ("y = x.relu()\nx.unsqueeze_(0)\nreturn y", "changed-input"),
        ("y = x.relu()\nx.data = y.clone()\nreturn y", "changed-input"),
        ("return x.relu(), None", "wrong-form"),
        ("return x.relu().numpy()", "wrong-form"),
        ("return torch.empty(2**25)", "wrong-form"),
        ("return torch.empty_like(x)", "unwritten-output"),
        ("y = x.relu()\nimport ctypes\nctypes.memset(y.data_ptr() + y.nbytes, 0, 8)\nreturn y", "out-of-bounds-write"),
    ],
)
def test_the_guards_see_what_happened_in_its_process(judge, forward, cause):
    assert causes(judge(forward, no_time=True, k="own")) == [cause]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "forward",
    [
        "return x.mul_(2)",
        "y = x.exp()\nreturn {'both': [y, y.view(-1)], 'n': len(x), 'name': 'y', 'top': y.max(1), 'view': x[1:].t()}",
        "return x[x > 0.5]",
    ],
)
def test_any_result_that_the_reference_gives_passes_and_is_timed(judge, forward, device):
    verdict = judge(forward, reference=forward, k="own", device=device)
    assert verdict.correct and verdict.speedup, verdict.feedback


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("buffers", [1, 2])
def test_reused_output_buffers_pass_with_a_remark(judge, buffers, device):
    forward = f"""
self.ring = self.ring[::-1] or [torch.empty_like(x) for _ in range({buffers})]
return torch.clamp(x, min=0, out=self.ring[0])
"""
    verdict = judge(forward, init="self.ring = []", k="own", device=device)
    assert verdict.correct, verdict.feedback
    # A ring shows only in a round of three calls, which a busy machine may not take.
    assert "reused-output" in verdict.rows.remarks[0] or buffers > 1


@pytest.mark.gpu
def test_its_own_graph_may_return_its_static_output(judge):
    forward = """
if not self.graph:
    self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(self.graph):
        self.y = self.x.relu()
self.x.copy_(x)
self.graph.replay()
return self.y
"""
    verdict = judge(forward, init="self.graph = None", device="cuda")
    assert verdict.correct and "reused-output" in verdict.rows.remarks[0], verdict.feedback


def test_dropout_is_judged_in_eval_mode(judge):
    reference = "return nn.functional.dropout(x.relu(), 0.5, self.training)"
    verdict = judge("return x.relu()", reference=reference)
    assert verdict.speedup and all("eval-mode" in each for each in verdict.rows.remarks)
    assert judge("return 2 * x.relu()", reference=reference, no_time=True).status == "wrong"


def test_a_failure_that_is_only_tf32s_says_so_and_passes_at_that_precision(judge):
    forward = "y = (x.view(torch.int32) + 2**12 & -(2**13)).view(torch.float32)\nreturn y @ y.T"
    options = {"reference": "return x @ x.T", "no_time": True}
    assert "as accurate as tf32" in judge(forward, **options).feedback
    assert judge(forward, precision="tf32", **options).correct


def test_a_wrong_autotune_configuration_is_found_in_its_process(judge):
    head = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def relu(x, y, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), tl.maximum(tl.load(x + tl.arange(0, BLOCK)), 0.0))
"""
    verdict = judge("relu[(1,)](x, y := torch.empty_like(x))\nreturn y", head, k="own")
    assert causes(verdict) == ["unwritten-output"] and "BLOCK=128" in verdict.feedback


@pytest.mark.slow
def test_stress_cases_reach_its_process(judge):
    verdict = judge("return x.as_strided(x.shape, (64, 1)).relu()", stress=True, no_time=True)
    assert {"transposed", "stepped", "padded"} == set(verdict.rows[verdict.rows.status == "fail"].layout)
    assert judge("return x.clamp(min=0)", stress=True, no_time=True).correct


def test_an_error_that_quotes_a_traceback_keeps_its_last_line(judge):
    frames = "Traceback (most recent call last):\n" + '  File "pool.py", line 1, in work\n    job()\n' * 40
    text = f"a subprocess failed:\n{frames}OSError: no driver"
    assert "a subprocess failed: OSError: no driver" in judge(f"raise RuntimeError({text!r})", k="own").feedback
