"""The limits of a control group, wherever in the hierarchy they are set."""

import pytest

from kbench.system import limits

STEP = "slurm/job_7/step_0"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            f"0::/{STEP}",
            {
                f"{STEP}/memory.max": "max",
                "slurm/job_7/memory.max": "5000",
                "slurm/job_7/memory.stat": "anon 1000\nfile 3900",
                "slurm/job_7/cpu.max": "250000 100000",
                "cpu.max": "max 100000",
            },
        ),
        (
            f"4:memory:/{STEP}\n3:cpu,cpuacct:/{STEP}\n1:name=systemd:/",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": "5000",
                "memory/slurm/job_7/memory.stat": "rss 0\ntotal_rss 1000",
                f"cpu/{STEP}/cpu.cfs_quota_us": "250000",
                f"cpu/{STEP}/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
            },
        ),
        # In a container, the host's name of the group may lead nowhere.
        ("0::/docker/abc", {"memory.max": "5000", "memory.stat": "anon 1000", "cpu.max": "250000 100000"}),
    ],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    assert (limits.free_host_memory(), limits.cpu_quota()) == (4000, 3)
