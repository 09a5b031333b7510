"""How long one small CPU case takes from command to verdict, against importing torch and Triton. Exits 1 on a miss.

Each kind of kernel is run cold, by the command, and warm, in a session after its file was edited.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import kbench

CASE = "contiguous/33x65/fp32"
MAX_COLD_RATIO, MAX_WARM_RATIO = 1.75, 0.25  # the targets, as multiples of the time to import torch and Triton
TRIES = 7

KERNELS = {
    "torch code": "def my_sub(a, b):\n    return a - b\n",
    "Triton, interpreted": (Path(__file__).parents[1] / "examples" / "my_sub.py").read_text(),
}


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def command(*arguments: str) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def report(what: str, action: Callable[[], object], max_ratio: float) -> bool:
    """Prints an action's time over that of the import, timed in turns, and returns whether it is within the target."""
    action()
    imports, times = zip(
        *((seconds(command("-c", "import torch, triton")), seconds(action)) for _ in range(TRIES)), strict=True
    )
    ratio: float = median(times) / median(imports)
    verdict = "met" if ratio <= max_ratio else "MISSED"
    measured = f"{median(times):5.2f} s, {ratio:.2f}x the import's {median(imports):.2f} s"
    print(f"{what:28} {measured}; at most {max_ratio}x, {verdict}")
    return ratio <= max_ratio


def cold(folder: Path, *options: str) -> Callable[[], object]:
    return command("-m", "kbench", "run", "sub", "-k", CASE, "--device", "cpu", "--out", f"{folder}/out.csv", *options)


def warm(session: kbench.Session, file: Path) -> Callable[[], object]:
    def edit_and_run() -> None:
        file.write_text(f"{file.read_text()}EDITED_AT = {time.time()}\n")
        assert list(session.run("sub", k=CASE, device="cpu", impl=f"{file}:my_sub").status) == ["pass"]

    return edit_and_run


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch, kbench.Session() as session:
        folder, file = Path(scratch), Path(scratch, "my.py")
        met = [report("cold, kbench's own", cold(folder), MAX_COLD_RATIO)]
        for kind, source in KERNELS.items():
            file.write_text(source)
            met.append(report(f"cold, {kind}", cold(folder, "--impl", f"{file}:my_sub"), MAX_COLD_RATIO))
            met.append(report(f"warm, {kind}", warm(session, file), MAX_WARM_RATIO))
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
