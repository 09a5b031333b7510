"""Judges torch.compile as the kernel of many OpInfo operators, to find false alarms. Prints each row that fails."""

import multiprocessing
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Annotated

import typer

from kbench.formats.peers import TorchCompile
from kbench.formats.tables import OpInfoTable
from kbench.model.detail import describe
from kbench.model.job import CaseInfo, Job, Settings
from kbench.model.op import Variation
from kbench.model.outcome import Outcome
from kbench.model.sweeps import Case
from kbench.runner import Runner
from kbench.stress import cases_of
from kbench.system import limits, threads

DTYPES = ("fp16", "bf16", "fp32")
OPERATORS = """
add div pow addcmul lerp hypot logaddexp atan2 exp expm1 log log1p sqrt rsqrt sin tanh erf sigmoid
gelu silu mish elu softplus hardswish leaky_relu logsigmoid glu
sum mean var std prod logsumexp cumsum linalg.vector_norm
softmax log_softmax layer_norm rms_norm group_norm batch_norm normalize cosine_similarity
cross_entropy mse_loss kl_div smooth_l1_loss binary_cross_entropy_with_logits
matmul addmm bmm linear conv1d conv2d avg_pool2d scaled_dot_product_attention
"""


def choose(cases: list[Case]) -> list[Case]:
    """Returns the cases worth a compilation: the largest sample, the largest plain call, and those on hard values."""
    cases = [
        each for each in cases if each.layout == "contiguous" and not (each.raises or each.backward or each.stress)
    ]
    hard = [each for each in cases if each.point.get("values", "normal") != "normal"]
    kinds = ([x for x in cases if x.id.startswith(kind) and x not in hard] for kind in ("sample", "plain"))
    return [*(max(kind, key=lambda case: case.elements) for kind in kinds if kind), *hard]


def choose_for_training(cases: list[Case]) -> list[Case]:
    """Returns the backward of the largest sample and of one plain call, and each stressed case both ways."""
    backward = [each for each in cases if each.backward and each.layout == "contiguous" and not each.stress]
    samples, plain = ([x for x in backward if x.id.startswith(kind)] for kind in ("sample", "plain"))
    return [*sorted(samples, key=lambda case: case.elements)[-1:], *plain[:1], *(x for x in cases if x.stress)]


def judge(device: str, training: bool, name: str) -> dict[str, Outcome]:
    warnings.simplefilter("ignore")
    threads.use(1)
    table = OpInfoTable(f"torch:{name}")
    runner = Runner(Job(TorchCompile(table, "compile"), CaseInfo("", "", "", "", ""), device, Settings(timed=False)))
    cases = [each for each in cases_of(table, Variation()).values() if each.in_suite("full", device.partition(":")[0])]
    pick = choose_for_training if training else choose
    chosen = (case for dtype in DTYPES for case in pick([each for each in cases if each.dtype == dtype]))
    return {case.id: runner.run(case) for case in chosen}


def main(
    names: Annotated[list[str] | None, typer.Argument(help="OpInfo's names; 56 common ones by default.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda:0.")] = "cpu",
    training: Annotated[bool, typer.Option(help="Gradients and stressed cases, in the place of the others.")] = False,
    jobs: int = limits.cpu_cores(),
) -> None:
    names, counts = names or OPERATORS.split(), Counter[str]()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for name, outcomes in zip(names, pool.map(partial(judge, device, training), names), strict=True):
            counts.update(each.status for each in outcomes.values())
            worst = max((each.margin or 0 for each in outcomes.values() if each.status == "pass"), default=0)
            print(f"{name}: {dict(Counter(each.status for each in outcomes.values()))}, passes' margin {worst:.2f}")
            for case, outcome in outcomes.items():
                if outcome.status in ("fail", "error"):
                    print(f"  {case}: {describe(outcome)}", flush=True)
    print(f"{len(names)} operators on {device}: {dict(counts)}")


if __name__ == "__main__":
    typer.run(main)
