"""The JSON of SOL-ExecBench and FlashInfer Trace."""

import json

import pytest
import torch

from kbench.model.errors import UsageError
from kbench.model.outcome import Remark
from kbench.sources.traces.expressions import evaluate
from tests.support.checks import DEVICES
from tests.support.problems import causes, definition, judged, plan_of, problem_folder, submission, workload, write

RETURNS = {"destination_passing_style": False}
BLOB = {"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "x"}
LOOP = "for (long i = 0; i < y.size(0) * 8; ++i) out[i] = std::exp(in[i / 8 * 16 + i % 8]) * float(by);"
THROUGH_TVM_FFI = f"""
#include <cmath>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
void run(tvm::ffi::TensorView x, double by, tvm::ffi::TensorView y) {{
  auto *in = static_cast<float*>(x.data_ptr()), *out = static_cast<float*>(y.data_ptr());
  {LOOP}
}}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""
THROUGH_TORCH = """
#include <torch/extension.h>
__global__ void scale(const float* in, float* out, float by, long n) {
  if (long i = threadIdx.x; i < n) out[i] = expf(in[i / 8 * 16 + i % 8]) * by;
}
void run(torch::Tensor x, double by, torch::Tensor y) {
  scale<<<1, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), by, y.numel());
}
"""


@pytest.fixture
def judge(tmp_path):
    def call(solved=None, workloads=None, device="cpu", options=None, **changes):
        folder = problem_folder(tmp_path / "scale", workloads, **changes)
        return judged(folder, write(tmp_path / "mine.json", solved or submission()), device, **(options or {}))

    return call


def test_workloads_are_named_by_their_axes_and_set_replaces_those(judge):
    workloads = [workload(3), workload(5), workload(3)]
    assert list(judge(None, workloads)) == ["workload/rows=3", "workload/rows=5", "workload-2/rows=3"]
    found = judge(None, workloads, options={"set": {"rows": 7, "by": 3}})
    assert causes(found) == [None, None] and next(iter(found)) == "workload/rows=7/by=3"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("solved", "cause"),
    [
        (submission(), None),
        (submission("def run(x, by):\n    return x[:, :8].exp() * by\n", **RETURNS), None),
        (submission("def run(x, by):\n    return {'y': x[:, :8].exp() * by}\n", **RETURNS), None),
        (submission("def run(x, by):\n    return [x[:, :8].exp() * by]\n", **RETURNS), None),
        (submission("from .a import run", others={"a.py": submission()["sources"][0]["content"]}), None),
        (submission("from lib.b import run", "src/k.py", {"lib/b.py": submission()["sources"][0]["content"]}), None),
        (submission("def run(x, by, y):\n    y[1:] = x[1:, :8].exp() * by\n"), "unwritten-output"),
        (submission("def run(x, by, y):\n    return x[:, :8].exp() * by\n"), "unwritten-output"),
        (submission("def run(x, by):\n    return x[:, :8].exp() * by\n"), "exception"),
        (submission("def run(x, by):\n    return (x[:, :8].exp() * by).double()\n", **RETURNS), "wrong-form"),
    ],
)
def test_a_solution_in_python(judge, solved, cause, device):
    assert causes(judge(solved, device=device)) == [cause]


@pytest.mark.slow
def test_a_solution_in_cpp_is_bound_through_tvm_ffi_as_flashinfer_does(judge):
    solved = submission(THROUGH_TVM_FFI, "k.cpp", language="cpp")
    del solved["spec"]["languages"]
    (outcome,) = judge(solved).values()
    assert (outcome.status, outcome.remarks) == ("pass", ())


@pytest.mark.gpu
def test_a_solution_in_cuda_need_not_bind_itself(judge):
    (outcome,) = judge(submission(THROUGH_TORCH, "k.cu", languages=["cuda_cpp"]), device="cuda:0").values()
    assert (outcome.status, outcome.remarks) == ("pass", ())


@pytest.mark.parametrize(
    ("spec", "cause", "named"),
    [
        ({"languages": ["cute_dsl"]}, "unsupported", "cute_dsl"),
        ({"languages": ["cpp"], "binding": "swig"}, "unsupported", "swig"),
        ({"languages": ["cuda_cpp"]}, "needs-gpu", "CUDA"),
    ],
)
def test_what_cannot_be_built_is_a_skip_that_names_it(judge, spec, cause, named):
    (outcome,) = judge(submission(**spec)).values()
    assert outcome.cause.value == cause and named in outcome.message


@pytest.mark.parametrize(
    ("error", "tolerance", "status", "remark"),
    [
        ("", {}, "pass", Remark.WITHIN_TOLERANCE),
        ("y *= 1.001", {}, "fail", Remark.WITHIN_TOLERANCE),
        ("y *= 1.001", {"max_atol": 0, "max_rtol": 1e-4}, "fail", Remark.OUTSIDE_TOLERANCE),
        ("y[0, 0] = 99", {}, "fail", Remark.WITHIN_TOLERANCE),
        ("y[0, 0] = 99", {"required_matched_ratio": 1}, "fail", Remark.OUTSIDE_TOLERANCE),
        ("y[0, 0] = 99", {"max_error_cap": 1.0}, "fail", Remark.OUTSIDE_TOLERANCE),
        ("y[0, 0] = float('nan')", {}, "fail", Remark.OUTSIDE_TOLERANCE),
        ("y *= 1.001", None, "fail", None),
    ],
)
def test_the_verdict_is_ours_and_the_row_says_whether_the_stated_tolerance_was_met(
    judge, error, tolerance, status, remark
):
    solved = submission(f"def run(x, by, y):\n    y[:] = x[:, :8].exp() * by\n    {error}\n")
    (outcome,) = judge(solved, [workload(20, tolerance=tolerance)]).values()
    assert outcome.status == status
    assert set(outcome.remarks) - {Remark.TORCH_ONLY} == set(filter(None, [remark]))


@pytest.mark.parametrize("device", DEVICES)
def test_custom_inputs_are_drawn_anew_by_the_definition(judge, device):
    drawn = "given['by'] + torch.rand(given['rows'], 2 * given['half'], device=device)"
    makes = f"def make(given, device):\n    return {{'x': {drawn}}}\n"
    changes = {"reference": definition()["reference"] + makes, "custom_inputs_entrypoint": "make"}
    cached = "kept = []\ndef run(x, by, y):\n    assert x.min() >= by\n    kept.append(x[:, :8].exp() * by)\n"
    cached += "    y[:] = kept[{}]\n"
    for index, cause in ((-1, None), (0, "stale-result")):
        assert causes(judge(submission(cached.format(index)), [workload(x={"type": "custom"})], device, **changes)) == [
            cause
        ]


@pytest.mark.parametrize("device", DEVICES)
def test_a_trace_folder_has_its_workloads_and_blobs_found(tmp_path, device):
    from safetensors.torch import save_file

    stated = write(tmp_path / "definitions/misc/scale.json", definition())
    missing, other = BLOB | {"path": "blob/gone.safetensors"}, BLOB | {"tensor_key": "z"}
    lines = [
        {"definition": "scale", "workload": workload(*each)}
        for each in ((3, BLOB), (4, BLOB), (5, missing), (6, other))
    ]
    write(tmp_path / "workloads/misc/scale.jsonl", "\n".join(map(json.dumps, lines)) + "\n\n")
    (tmp_path / "blob").mkdir()
    save_file({"x": torch.full((3, 16), 2.0)}, tmp_path / "blob/x.safetensors")
    solved = submission("def run(x, by, y):\n    assert (x == 2).all()\n    y[:] = x[:, :8].exp() * by\n")
    write(tmp_path / "solutions/misc/scale/mine.json", solved)
    found = judged(stated, tmp_path / "solutions", device)
    assert causes(found) == [None, *["missing-file"] * 3]
    for outcome, named in zip([*found.values()][1:], ("3x16", "gone.safetensors", "cannot read z"), strict=True):
        assert named in outcome.message
    assert len(plan_of(tmp_path, tmp_path).jobs) == 4


def test_a_definition_without_workloads_says_so(tmp_path):
    with pytest.raises(UsageError, match="scale has no workload"):
        plan_of(write(tmp_path / "scale.json", definition()), write(tmp_path / "mine.json", submission()))


def test_a_dtype_that_torch_cannot_compute_in_is_a_skip(judge):
    (outcome,) = judge(outputs={"y": {"shape": ["rows"], "dtype": "float4_e2m1"}}).values()
    assert outcome.cause.value == "unsupported" and "float4_e2m1" in outcome.message


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"axes": []}, "axes must be an object"),
        ({"axes": {"rows": {"type": "free"}}}, "axes.rows.type must be const, var or expr"),
        ({"axes": definition()["axes"] | {"width": {"type": "const"}}}, "axes.width.value is missing"),
        (
            {"axes": definition()["axes"] | {"width": {"type": "expr", "expression": "half"}}},
            "expression depends on itself",
        ),
        ({"inputs": {"x": {"shape": ["depth"], "dtype": "float32"}}}, r"inputs.x.shape\[0\] names 'depth'"),
        ({"outputs": {"y": {"shape": [], "dtype": "float33"}}}, "outputs.y.dtype names 'float33'"),
        ({"reference": "def run(:"}, "reference is not Python"),
        ({"reference": "x = 1"}, "reference defines no function run"),
        ({"name": 3}, "name must be a string"),
    ],
)
def test_a_malformed_definition_names_the_file_and_the_field(judge, changes, said):
    with pytest.raises(UsageError, match=rf"definition\.json: .*{said}"):
        judge(**changes)


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        (workload(-1), "axes.rows must be a size"),
        (workload(axes={}), "axes.rows is missing"),
        (workload(x={"type": "custom"}), "inputs.x is custom"),
        (workload(x={"type": "safetensors"}), "inputs.x.path is missing"),
        (workload(tolerance={"max_atol": "low"}), "tolerance.max_atol must be a number"),
        ([], "it must be an object"),
    ],
)
def test_a_malformed_workload_names_its_line(judge, broken, said):
    with pytest.raises(UsageError, match=rf"workload\.jsonl, line 2: {said}"):
        judge(None, [workload(), broken])


@pytest.mark.parametrize(
    "path", ["../out.py", "a/../../out.py", "/out.py", "", ".", "a\\..\\b.py", "a\0.py", "main.py/a"]
)
def test_no_source_lies_outside_the_build_folder(judge, path, tmp_path):
    with pytest.raises(UsageError, match=r"mine\.json: sources\[1\]\.path"):
        judge(submission(others={path: ""}))
    assert not (tmp_path / ".cache").exists()


@pytest.mark.parametrize(
    ("solved", "said"),
    [
        ('{"name": ', "it is not JSON"),
        (submission(entry_point="../main.py::run"), "spec.entry_point names '../main.py'"),
        (submission(entry_point="main.py"), "spec.entry_point must be FILE::FUNCTION"),
        (submission(destination_passing_style="no"), "spec.destination_passing_style must be true or false"),
    ],
)
def test_a_malformed_solution_names_the_file_and_the_field(judge, solved, said):
    with pytest.raises(UsageError, match=rf"mine\.json: {said}"):
        judge(solved)


def test_an_expression_is_arithmetic_and_nothing_else():
    assert evaluate("-(a - 2 ** 3) * 5 // 2 % 7 + a / 2", {"a": 4}.get) == 5
    for text in ("__import__('os')", "a.real", "9 ** 9 ** 9", "1 // 0", "a - 5", "a +", "'a' * 2"):
        with pytest.raises(ValueError):
            evaluate(text, {"a": 4}.get)
