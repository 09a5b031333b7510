"""The JSON of SOL-ExecBench and FlashInfer Trace."""

import json
import sys

import pytest
import torch

from kbench.calls.inputs import make_inputs
from kbench.formats.problem_sets import problems_at
from kbench.formats.traces.architectures import can_run, targets_in
from kbench.formats.traces.expressions import Expression
from kbench.formats.traces.solutions import read_solution
from kbench.model.errors import UsageError
from kbench.model.outcome import Remark
from tests.support.checks import CPU, DEVICES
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


ADDS = "def run(x, by, y):\n    y += x[:, :8].exp() * by\n"


def flashinfers(source, file="main.py", language="python"):
    solved = submission(source, file, language=language)
    del solved["spec"]["languages"]
    return solved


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
        (submission("def run(x, by, y):\n    y[1:] = x[1:, :8].exp() * by\n"), "wrong-values"),
        (flashinfers("def run(x, by, y):\n    y[1:] = x[1:, :8].exp() * by\n"), "unwritten-output"),
        (submission(ADDS), None),
        (flashinfers(ADDS), "unwritten-output"),
        (submission("def run(x, by):\n    return {'y': x[:, :8].exp() * by, 'note': 1}\n", **RETURNS), None),
        (submission("def run(x, by, y):\n    return x[:, :8].exp() * by\n"), "wrong-values"),
        (submission("def run(x, by):\n    return x[:, :8].exp() * by\n"), "exception"),
        (submission("def run(x, by):\n    return (x[:, :8].exp() * by).double()\n", **RETURNS), "wrong-form"),
    ],
)
def test_a_solution_in_python(judge, solved, cause, device):
    assert causes(judge(solved, device=device)) == [cause]


@pytest.mark.slow
def test_a_solution_in_cpp_is_bound_through_tvm_ffi_as_flashinfer_does(judge):
    (outcome,) = judge(flashinfers(THROUGH_TVM_FFI, "k.cpp", "cpp")).values()
    assert (outcome.status, outcome.remarks) == ("pass", (Remark.WITHIN_TOLERANCE,))


def test_only_a_solution_that_binds_through_tvm_ffi_needs_it_and_is_told_of_the_extra(judge, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm_ffi", None)  # as if it were not installed
    (outcome,) = judge(flashinfers(THROUGH_TVM_FFI, "k.cpp", "cpp")).values()
    assert outcome.cause.value == "unsupported"
    assert "apache-tvm-ffi, which is in kbench's extra `traces`" in outcome.message
    assert causes(judge(flashinfers(submission()["sources"][0]["content"]))) == [None]


def test_a_blob_without_safetensors_names_the_extra(judge, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    write(tmp_path / "blob/x.safetensors", "")
    (outcome,) = judge(None, [workload(x=BLOB)]).values()
    assert outcome.cause.value == "unsupported" and "extra `traces`" in outcome.message


@pytest.mark.gpu
def test_a_solution_in_cuda_need_not_bind_itself(judge):
    (outcome,) = judge(submission(THROUGH_TORCH, "k.cu", languages=["cuda_cpp"]), device="cuda:0").values()
    assert (outcome.status, outcome.remarks) == ("pass", (Remark.WITHIN_TOLERANCE,))
    assert outcome.timing.trace.launches == 1  # and no memset of its output


def with_instruction(ptx, **spec):
    source = THROUGH_TORCH.replace("  if (long i", f'  asm volatile("{ptx}");\n  if (long i')
    return submission(source, "k.cu", languages=["cuda_cpp"], **spec)


@pytest.mark.gpu
def test_a_solution_in_cuda_is_built_for_the_gpus_own_architecture_or_skipped(judge):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    assert causes(judge(with_instruction("wgmma.fence.sync.aligned;"), device="cuda:0")) == [None]
    for spec in ({"target_hardware": ["B200"]}, {"compile_options": {"cuda_cflags": ["-arch=sm_100a"]}}):
        solved = with_instruction("tcgen05.fence::before_thread_sync;", **spec)
        assert causes(judge(solved, device="cuda:0")) == ["needs-gpu"]


@pytest.mark.gpu
def test_a_solution_of_flashinfers_is_linked_with_the_driver_and_cublas(judge):
    source = f"""
#include <cublas_v2.h>
#include <cuda.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
{THROUGH_TORCH[THROUGH_TORCH.index("__global__") : THROUGH_TORCH.index("void run")]}
void run(tvm::ffi::TensorView x, double by, tvm::ffi::TensorView y) {{
  int version;
  cuDriverGetVersion(&version), cublasGetProperty(MAJOR_VERSION, &version);
  scale<<<1, 256>>>(static_cast<float*>(x.data_ptr()), static_cast<float*>(y.data_ptr()), by, y.size(0) * 8);
}}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""
    assert causes(judge(flashinfers(source, "k.cu", "cuda"), device="cuda:0")) == [None]


@pytest.mark.parametrize(
    ("options", "flags"),
    [(None, []), ({}, ["-O3", "--use_fast_math"]), ({"cuda_cflags": ["-O1"]}, ["-O1"])],
)
def test_default_flags_come_only_with_compile_options(tmp_path, options, flags):
    assert read_solution(write(tmp_path / "a.json", submission(compile_options=options))).flags["cuda_cflags"] == flags


def test_which_gpus_run_a_target():
    flags = ["-O3", "-gencode=arch=compute_100a,code=sm_100a", "-arch", "sm_80"]
    assert targets_in(flags) == ["sm_100a", "sm_80", "compute_80"]
    runs = {"compute_90": [90, 100, 103, 120], "sm_80": [80], "sm_90a": [90], "compute_100f": [100, 103]}
    assert {each: [gpu for gpu in (80, 90, 100, 103, 120) if can_run(each, gpu)] for each in runs} == runs


@pytest.mark.parametrize(
    ("spec", "cause", "named"),
    [
        ({"languages": ["pyhton"]}, "unsupported", "did you mean python?"),
        ({"languages": ["cute_dsl"], "source": "import cutlass.cute"}, "unsupported", "cutlass"),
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
        ("y *= 1.001", None, "fail", Remark.WITHIN_TOLERANCE),
        ("y *= 0", {"max_atol": 1000}, "fail", Remark.OUTSIDE_TOLERANCE),
        ("", {"max_error_cap": 0}, "pass", Remark.WITHIN_TOLERANCE),
    ],
)
def test_the_verdict_is_ours_and_the_row_says_whether_the_stated_tolerance_was_met(
    judge, error, tolerance, status, remark
):
    solved = submission(f"def run(x, by, y):\n    y[:] = x[:, :8].exp() * by\n    {error}\n")
    (outcome,) = judge(solved, [workload(20, tolerance=tolerance)]).values()
    assert outcome.status == status
    assert set(outcome.remarks) - {Remark.TORCH_ONLY} == {remark}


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
def test_a_scalar_that_depends_on_the_tensors_is_drawn_only_when_its_case_runs(judge, tmp_path, device):
    makes = f"""
def make(given, device):
    x = torch.full((given["rows"], 16), 0.25, device=device)
    by = x.max().item()
    open({str(tmp_path / "drawn")!r}, "w").close()
    return {{"x": x, "by": by}}
"""
    changes = {"reference": definition()["reference"] + makes, "custom_inputs_entrypoint": "make"}
    workloads = [workload() | {"inputs": {"x": {"type": "custom"}, "by": {"type": "custom"}}}]
    solved = submission("def run(x, by, y):\n    assert type(by) is float\n    y[:] = x[:, :8].exp() / 4\n")
    plan_of(problem_folder(tmp_path / "scale", workloads, **changes), write(tmp_path / "mine.json", solved))
    assert not (tmp_path / "drawn").exists()
    assert causes(judge(solved, workloads, device, **changes)) == [None]
    assert (tmp_path / "drawn").exists()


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


def of_fp4(returned="x", x_shape=("rows", "half"), makes=""):
    """Returns the changes for a definition that copies eight bytes of fp4 in each row."""
    return {
        "inputs": definition()["inputs"] | {"x": {"shape": list(x_shape), "dtype": "float4_e2m1fn_x2"}},
        "outputs": {"y": {"shape": ["rows", "half"], "dtype": "float4_e2m1"}},
        "reference": f"import torch\ndef run(x, by):\n    return {returned}.clone()\n{makes}",
    } | ({"custom_inputs_entrypoint": "make"} if makes else {})


COPIES_FP4 = "import torch\ndef run(x, by, y):\n    y.view(torch.uint8)[:] = x.view(torch.uint8){}\n"


@pytest.mark.parametrize("view", ["", ".view(torch.float4_e2m1fn_x2)"])
@pytest.mark.parametrize("returned", ["x", "x.view(torch.uint8)"])
def test_custom_fp4_has_its_shape_in_bytes_and_may_come_as_uint8(judge, view, returned):
    drawn = f"torch.randint(256, (given['rows'], 8), dtype=torch.uint8, device=device){view}"
    changes = of_fp4(returned, makes=f"def make(given, device):\n    return {{'x': {drawn}}}\n")
    for change, cause in (("", None), (" ^ 16", "wrong-values")):
        solved = submission(COPIES_FP4.format(change))
        assert causes(judge(solved, [workload(x={"type": "custom"})], **changes)) == [cause]


def test_sol_execbench_packs_a_random_fp4_input_to_half_its_declared_length(judge):
    assert causes(judge(submission(COPIES_FP4.format("")), **of_fp4(x_shape=("rows", "width")))) == [None]


def test_flashinfers_fp4_is_drawn_or_read_in_bytes(tmp_path):
    from safetensors.torch import save_file

    stated = write(tmp_path / "definitions/misc/scale.json", definition(**of_fp4()))
    blobs = (None, BLOB, BLOB | {"tensor_key": "as_bytes"})
    lines = [{"definition": "scale", "workload": workload(3, each)} for each in blobs]
    write(tmp_path / "workloads/misc/scale.jsonl", "\n".join(map(json.dumps, lines)))
    (tmp_path / "blob").mkdir()
    stored = torch.arange(24, dtype=torch.uint8).view(3, 8)
    save_file({"x": stored.clone().view(torch.float4_e2m1fn_x2), "as_bytes": stored}, tmp_path / "blob/x.safetensors")
    copies = write(tmp_path / "copies.json", flashinfers(COPIES_FP4.format("")))
    assert causes(judged(stated, copies)) == [None] * 3
    counts = write(tmp_path / "counts.json", flashinfers(COPIES_FP4.format(" * 0 + torch.arange(24).view(3, 8)")))
    assert causes(judged(stated, counts)) == ["stale-result", None, None]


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
        ({"axes": definition()["axes"] | {"e": {"type": "expr", "expression": "-" * 10**5}}}, "1,000 characters"),
        ({"axes": {f"a{each}": {"type": "var"} for each in range(1001)}}, "past the limit of 1,000 axes"),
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
        (workload(definition="other"), "definition names 'other', but the file holds the workloads of scale"),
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
    assert Expression("-(a - 2 ** 3) * 5 // 2 % 7 + a / 2").evaluate({"a": 4}) == 5
    assert Expression("-" * 998 + "a").evaluate({"a": 4}) == 4
    for text in ("__import__('os')", "a.real", "9 ** 9 ** 9", "1 // 0", "a - 5", "a +", "'a' * 2"):
        with pytest.raises(ValueError):
            Expression(text).evaluate({"a": 4})


def test_a_long_chain_of_axes_is_evaluated_once(judge):
    chain = {f"a{each}": {"type": "expr", "expression": f"(a{each + 1} + a{each + 1}) // 2"} for each in range(990)}
    ends = {"half": {"type": "expr", "expression": "a0"}, "a990": {"type": "const", "value": 8}}
    assert causes(judge(axes=definition()["axes"] | chain | ends)) == [None]


def test_a_workload_may_spell_its_definition_in_another_case_or_with_spaces(judge):
    assert len(judge(None, [workload(3), workload(4, definition="Scale"), workload(5, definition=" scale ")])) == 3


def test_definitions_may_share_a_file_of_workloads(tmp_path):
    for name in ("scale", "Scale", "other"):
        write(tmp_path / f"set/{len(list(tmp_path.glob('set/*')))}.json", definition(name=name))
    lines = [workload(rows, definition=name) for rows, name in enumerate(["scale", "Scale", "OTHER"], 1)]
    write(tmp_path / "set/workloads.jsonl", "\n".join(map(json.dumps, lines)))
    found = {each.op: list(each.cases()) for each in problems_at(tmp_path / "set")}
    assert found == {"scale": ["workload/rows=1"], "Scale": ["workload/rows=2"], "other": ["workload/rows=3"]}


def test_a_blob_is_found_under_flashinfer_trace_dir(judge, tmp_path, monkeypatch):
    from safetensors.torch import save_file

    (tmp_path / "elsewhere/blob").mkdir(parents=True)
    save_file({"x": torch.ones(3, 16)}, tmp_path / "elsewhere/blob/x.safetensors")
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", str(tmp_path / "elsewhere"))
    assert causes(judge(None, [workload(x=BLOB | {"path": "data/trace/blob/x.safetensors"})])) == [None]


@pytest.mark.parametrize(("reference", "solved"), [("", ".item()"), (".item()", ""), (".item()", ".item()")])
def test_a_python_number_will_do_for_an_output_with_no_dimensions(judge, reference, solved):
    source = "def run(x, by):\n    return x.max(){}\n".format
    changes = {"reference": source(reference), "outputs": {"y": {"shape": [], "dtype": "float32"}}}
    assert causes(judge(submission(source(solved), **RETURNS), **changes)) == [None]


@pytest.mark.parametrize(
    ("name", "description", "holds"),
    [
        ("attention_mask", "", lambda x: torch.equal(x < -1e38, torch.ones(64, 64).triu(1).bool()) and x.max() == 0),
        ("m", "A causal attention mask", lambda x: x[0, 1] < -1e38),
        ("pad_mask", "Binary", lambda x: x.unique().tolist() == [0, 1]),
        ("running_var2", "", lambda x: x.min() >= 0.1),
        ("rope_cos", "", lambda x: x.abs().max() <= 1 and x.mean() > 0.5),
        ("sin", "", lambda x: x.abs().max() <= 1 and x.mean().abs() < 0.1),
        ("input_layernorm_weight", "", lambda x: 0.5 <= x.min() < x.max() <= 1.5),
        ("norm2_bias", "", lambda x: -0.5 <= x.min() < x.max() <= 0.5),
        ("A_log", "", lambda x: -5 <= x.min() < x.max() <= -1),
        ("A_cumsum", "", lambda x: (x.diff() <= 0).all()),
        ("routing_weights", "", lambda x: torch.allclose(x.sum(-1), torch.ones(64))),
        ("up_proj", "", lambda x: abs(x.std() - 1 / 8) < 0.01),
        ("hidden", "", lambda x: abs(x.std() - 1) < 0.1),
    ],
)
def test_sol_execbench_draws_an_input_by_its_name_and_flashinfer_does_not(tmp_path, name, description, holds):
    inputs = {name: {"shape": ["rows", "rows"], "dtype": "float32", "description": description}}
    bare = {"axes": {"rows": 64}, "inputs": {}}
    (stated,) = problems_at(problem_folder(tmp_path / "p", [bare, {"workload": bare}], inputs=inputs))
    by_name, plain = (make_inputs(case, CPU, 0).args[0] for case in stated.cases().values())
    assert holds(by_name)
    assert abs(plain.std() - 1) < 0.1
