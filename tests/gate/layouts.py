"""Small repositories with the layouts of real kernel libraries.

Each kernel adds a number that its source holds, and the table wants 2. So a row's verdict shows which source ran:
with 1 in the base and 2 in the working tree it is `fixed`, and it is `same` if both sides ran one of them.
"""

import json
import subprocess
import sys

from tests.support.commands import git, run_here

TABLE = """\
{}
import dataclasses
from kbench.spec import Op, sweep
SWEEP = dataclasses.replace(sweep("a", shape=[4]), timed=False)
OP = Op(lambda x: x + 2, impls={{"mine": lambda x: x + step()}}, sweeps=[SWEEP], name="add")
"""
SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
PROJECT = '[project]\nname = "mine-kernels"\nversion = "1"\n'
SCIKIT_BUILD = '[build-system]\nrequires = ["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"\n'
SETUP_PY = """\
import subprocess
from setuptools import Extension, setup
subprocess.run(["git", "submodule", "update", "--init", "csrc/vendor"], check=True)
setup(name="mine", packages=["mine"], ext_modules=[Extension("mine_ext", ["csrc/ext.c"], include_dirs=["csrc/vendor"])])
"""
EXTENSION = """\
#include <Python.h>
#include "step.h"
static PyObject* step(PyObject* self, PyObject* none) { return PyLong_FromLong(STEP); }
static PyMethodDef methods[] = {{"step", step, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "mine_ext", NULL, -1, methods};
PyMODINIT_FUNC PyInit_mine_ext(void) { return PyModule_Create(&module); }
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.15)
project(mine LANGUAGES C)
add_library(work SHARED work.c)
install(TARGETS work DESTINATION mine)
"""


def python_step(number):
    return f"def step(): return {number}\n"


def c_step(number):
    return f"int step(void) {{ return {number}; }}\n"


def loading(library):
    """Returns the source of a `step` that loads a library beside its file when it is called."""
    path = f"pathlib.Path(__file__).parent / {library!r}"
    return f"import ctypes, pathlib\ndef step(): return ctypes.CDLL(str({path})).step()"


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        git(folder, "init", "--quiet")
        self.write({".gitignore": "*.so\n__pycache__\nbuild\n*.egg-info\nignored*\n"})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files=None):
        self.write(files or {})
        git(self.folder, "add", "--all")
        git(self.folder, "commit", "--quiet", "--message", "Change")

    def add_submodule(self, path, files):
        origin = Repository(self.folder.with_name("origin"))
        origin.commit(files)
        git(
            self.folder,
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "--quiet",
            "add",
            f"file://{origin.folder}",
            path,
        )
        return origin

    def pull(self, path):
        git(self.folder / path, "pull", "--quiet")

    def run(self, *command):
        done = subprocess.run(list(map(str, command)), cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def install(self, site):
        options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", site]
        self.run(sys.executable, "-m", "pip", "install", *options, ".")

    def gate(self, base="HEAD^"):
        """Runs the gate, and returns the verdict of the table's one case, or else the error."""
        arguments = ["--cases", "table.py", "--base", base, "--device", "cpu", "--format", "json"]
        done = run_here("gate", *arguments, cwd=self.folder)
        if done.returncode == 2:
            return done.stderr.splitlines()[-1]
        (case,) = (report := json.loads(done.stdout))["cases"]
        self.notes = " ".join(report["notes"])
        return case["verdict"]
