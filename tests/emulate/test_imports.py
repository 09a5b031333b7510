import subprocess
import sys

from tests.support.commands import ROOT


def test_the_package_loads_neither_torch_nor_triton():
    program = "import sys, kbench.emulate.sanitize; print({'torch', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "set()\n"
