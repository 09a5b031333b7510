import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_one_package_with_every_source(tmp_path):
    pytest.importorskip("build")
    junk = shutil.ignore_patterns("__pycache__")
    for name in ("kbench", "kernels", "cases"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=junk)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True)

    (wheel,) = tmp_path.glob("dist/*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {
        str(Path("kbench", *path.relative_to(tmp_path).parts[name == "kbench" :]))
        for name in ("kbench", "kernels", "cases")
        for path in (tmp_path / name).rglob("*")
        if path.is_file()
    }
