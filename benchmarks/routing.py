"""Unchanged torch programs, end to end, with and without `kernels.enable()`.

    python -m benchmarks.routing [DEVICE]

No program may be more than 2% slower with it, and a small transformer must train to the same losses. On a CPU,
set GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0. Otherwise small free blocks decide by chance
whether a large result gets the last one's memory, which moves a time by far more than 2%.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kbench import kernels

_MAX_SLOWDOWN_RATIO = 1.02  # the target: a program's time with routing over its time without


def histogram(values: Tensor, edges: Tensor) -> Tensor:
    return torch.bincount(torch.bucketize(values, edges), minlength=len(edges) + 1)


def nucleus_sample(logits: Tensor, draws: Tensor, top_p: float = 0.9) -> Tensor:
    ordered, tokens = logits.softmax(-1).sort(descending=True)
    kept = ordered.masked_fill(ordered.cumsum(-1) - ordered > top_p, 0).cumsum(-1)
    return tokens.gather(-1, torch.searchsorted(kept, draws * kept[:, -1:]))


def centre(batch: Tensor, dims: tuple[int, ...]) -> Tensor:
    return batch - batch.mean(dims, keepdim=True)


def programs(device: str) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    """Yields the torch programs to time, by name. A CPU gets smaller batches."""
    scale, normal = 1 if device == "cpu" else 8, partial(torch.randn, device=device)
    values, edges = normal(scale * 2_000_000), torch.linspace(-4, 4, 1000, device=device)
    yield f"histogram of {len(values):,} values in 1,000 bins", partial(histogram, values, edges)
    for rows in (1, 8 * scale):
        draws = torch.rand(rows, 1, device=device)
        yield f"nucleus sampling, {rows}x50257", partial(nucleus_sample, 3 * normal(rows, 50257), draws)
    yield f"centring {1024 * scale}x4096, transposed", partial(centre, normal(4096, 1024 * scale).t(), (0,))
    for shape in ((16 * scale, 3, 224, 224), (4 * scale, 256, 56, 56)):
        images = normal(shape).contiguous(memory_format=torch.channels_last)
        yield f"centring {'x'.join(map(str, shape))}, channels-last", partial(centre, images, (0, 2, 3))


def seconds(program: Callable[[], Tensor], calls: int, device: str) -> float:
    """Times a program, synchronising after each call so that no host cost hides behind the call before."""
    times = []
    for _ in range(calls):
        began = time.perf_counter()
        program()
        if device != "cpu":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


class Transformer(nn.Module):
    """A small transformer whose norm and bucketed relative positions call the routed operators."""

    def __init__(self, vocabulary: int = 64, width: int = 32) -> None:
        super().__init__()
        self.embed, self.bias = nn.Embedding(vocabulary, width), nn.Embedding(5, 1)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 64, 0.0, batch_first=True) for _ in range(2))
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        distance = places[:, None] - places
        bias = self.bias(torch.bucketize(distance, 2 ** places[:4])).squeeze(-1).masked_fill(distance < 0, -torch.inf)
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(centre(x, (-1,)), bias)
        logits: Tensor = self.head(x)
        return logits


def train(device: str, steps: int) -> list[float]:
    torch.manual_seed(0)
    model, losses = Transformer().to(device), []
    tokens = (torch.arange(17) * torch.randint(1, 4, (8, 1)) % 64).to(device)
    for _ in range(steps):
        with sdpa_kernel(SDPBackend.MATH):  # the others add up gradients in no fixed order
            logits = model(tokens[:, :-1]).flatten(0, 1)
        loss = (logits.logsumexp(-1) - logits.gather(-1, tokens[:, 1:].reshape(-1, 1)).squeeze(-1)).mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        with torch.no_grad():
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter.sub_(0.1 * gradient)
        losses.append(loss.item())
    return losses


def main(device: str = "cuda" if torch.cuda.is_available() else "cpu") -> int:
    torch.manual_seed(0)
    is_well, rounds = True, 1001 if device == "cpu" else 201  # a CPU is noisier
    for name, program in programs(device):
        with kernels.enable() as routing:
            got = program()
        is_same, calls = torch.equal(got, program()), min(max(int(0.02 / seconds(program, 3, device)), 1), 15)
        times: dict[bool, list[float]] = {False: [], True: []}
        for turn in range(2 * rounds):
            is_routed = turn % 4 in (1, 2)
            with kernels.enable() as routing_of_turn:
                if not is_routed:  # both sides switch, since a pause alone slows a CPU's threads for a while
                    routing_of_turn.disable()
                seconds(program, calls, device)
                times[is_routed].append(seconds(program, calls, device))
        speedups = sorted(theirs / ours for theirs, ours in zip(*times.values(), strict=True))
        low, speedup, high = (speedups[rounds // 2 + each * round(rounds**0.5)] for each in (-1, 0, 1))  # 95%
        plain, routed = (1e6 * statistics.median(each) for each in times.values())
        where = ", ".join(f"{operator} to {destination}" for operator, destination in routing.counts)
        print(f"{name}: {plain:,.0f} -> {routed:,.0f} µs, {speedup:.3f}x ({low:.3f} to {high:.3f})")
        print(f"  {where}; the same result: {is_same}", flush=True)
        is_well &= speedup * _MAX_SLOWDOWN_RATIO >= 1

    with kernels.enable(force=True) as routing:
        losses = train(device, 50)
    is_same = losses == train(device, 50)
    print(f"50 steps of a transformer: loss {losses[0]:.4f} -> {losses[-1]:.4f}, the same losses: {is_same}\n{routing}")
    return int(not (is_well and is_same))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
