"""Runs `kbench sanitize` on each program in a folder, and counts the verdicts.

    python -m benchmarks.programs FOLDER [--jobs 2] [--limit 60] [--only NAME...] [--save reports.json]

A verdict is exit status 0 or 1 within the limit.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any


def sanitize(program: Path, limit_s: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "kbench", "sanitize", "--format", "json", program.name]
    began = time.monotonic()
    with subprocess.Popen(
        command, cwd=program.parent, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            report = json.loads(process.communicate(timeout=limit_s)[0])
            verdict = {0: "clean", 1: "findings"}.get(process.returncode, "failed")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            report, verdict = {}, "too slow"
    return {"program": program.name, "verdict": verdict, "seconds": time.monotonic() - began, **report}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60, help="seconds for each program")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME")
    parser.add_argument("--save", type=Path)
    options = parser.parse_args()
    programs = [each for each in sorted(options.folder.glob("*.py")) if each.stem in options.only or not options.only]
    reports = []
    with ThreadPoolExecutor(options.jobs) as pool:
        for report in pool.map(partial(sanitize, limit_s=options.limit), programs):
            reports.append(report)
            causes = " ".join(sorted({each["cause"] for each in report.get("findings", ())}))
            said = " ".join(filter(None, [causes, report.get("error"), *report.get("skipped", ())]))
            print(f"{report['program']:36} {report['verdict']:9} {report['seconds']:3.0f} s  {said}", flush=True)
    print(", ".join(f"{number} {verdict}" for verdict, number in Counter(x["verdict"] for x in reports).most_common()))
    if options.save:
        options.save.write_text(json.dumps(reports, indent=1))


if __name__ == "__main__":
    main()
