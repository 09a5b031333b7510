"""Records the calls of a small Hugging Face Llama, in a training step and in generation, and runs each saved table.

Needs transformers, and downloads nothing. Exits 1 if recording changes a result, or if a row does not pass.
"""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import typer

import kbench

ROOT = Path(__file__).resolve().parents[1]
VOCABULARY = 1000


def _model(llama: Any) -> Any:
    torch.manual_seed(0)
    config = llama.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return llama.LlamaForCausalLM(config)


def _work(model: Any) -> list[torch.Tensor]:
    """Runs a training step and generation, and returns the loss, the gradients and the text.

    One prompt is padded, which brings in masks and ignored labels.
    """
    tokens = torch.randint(3, VOCABULARY, (2, 16), generator=torch.Generator().manual_seed(0))
    attended = torch.ones_like(tokens)
    attended[0, :5] = 0
    model.train().zero_grad()
    loss = model(tokens, attention_mask=attended, labels=tokens.masked_fill(attended == 0, -100)).loss
    loss.backward()
    text = model.eval().generate(tokens, attention_mask=attended, max_new_tokens=4, do_sample=False, pad_token_id=0)
    return [loss.detach(), *(each.grad for each in model.parameters()), text]


def _work_with_both_attentions(model: Any) -> list[torch.Tensor]:
    results = []
    for attention in ("sdpa", "eager"):
        model.set_attn_implementation(attention)
        results += _work(model)
    return results


def main(keep: Path | None = None) -> None:
    """Records the calls and runs each table. --keep names a folder to keep the tables in."""
    # transformers would take this checkout's kernels/ for Hugging Face's package of that name.
    sys.path[:] = [each for each in sys.path if Path(each).resolve() != ROOT]
    llama = importlib.import_module("transformers.models.llama.modeling_llama")
    functions: dict[str, Callable[..., Any]] = {
        "linear": F.linear,
        "attention": F.scaled_dot_product_attention,
        "embedding": F.embedding,
        "silu": F.silu,
        "cross_entropy": F.cross_entropy,
        "matmul": torch.matmul,
        "softmax": torch.softmax,
        "mean": torch.Tensor.mean,
        "mm": torch.ops.aten.mm.default,
        "rope": llama.apply_rotary_pos_emb,
        "rms_norm": llama.LlamaRMSNorm,
    }
    model = _model(llama)
    expected = _work_with_both_attentions(model)
    with ExitStack() as stack:
        recordings = {name: stack.enter_context(kbench.record(each)) for name, each in functions.items()}
        got = _work_with_both_attentions(model)
    is_well = all(map(torch.equal, got, expected))
    print(f"the loss, the gradients and the text are {'bit-equal' if is_well else 'CHANGED'} under recording")

    print(f"{'function':<14} {'calls':>6} {'distinct':>9} {'lines':>6} {'rows':>5} {'passed':>7}")
    with tempfile.TemporaryDirectory() as scratch, kbench.Session() as session:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)  # a worker imports from where it starts
        for name, calls in recordings.items():
            calls.save(table := folder / f"{name}_cases.py")
            rows = session.run(cases=table, backend="torch", no_time=True)
            lines, others = table.read_text("utf-8").count("\n"), rows[rows.status != "pass"]
            print(f"{name:<14} {calls.total:>6} {len(calls):>9} {lines:>6} {len(rows):>5} {len(rows) - len(others):>7}")
            for row in others.itertuples():
                print(f"    {row.case!s}: {row.status!s}, {row.detail!s}")
            is_well &= others.empty
    raise typer.Exit(int(not is_well))


if __name__ == "__main__":
    typer.run(main)
