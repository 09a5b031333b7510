"""Tells whose code a function, a class or a module is, which decides how closely a fingerprint looks at it."""

import os
import sys
from enum import Enum, auto
from functools import cache
from types import FunctionType, ModuleType

import numpy as np
import torch

from ...loading.tracebacks import is_kbench, is_library
from ...model.loaded import SITE_FOLDERS

_FRAMEWORK_FOLDERS = tuple(f"{each.__path__[0]}{os.sep}" for each in (torch, np))


class Origin(Enum):
    FRAMEWORK = auto()  # Python, torch, Triton, NumPy or kbench, which stay as they are during a session
    INSTALLED = auto()  # any other package
    USER = auto()


def origin_of(value: FunctionType | type | ModuleType) -> Origin:
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        # A dataclass's methods are generated, and belong to the module of their globals.
        return origin_of_file(value.__globals__.get("__file__") or file if file.startswith("<") else file)
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    module = value if isinstance(value, ModuleType) else sys.modules.get(name)
    if source := getattr(module, "__dict__", {}).get("__file__"):
        return origin_of_file(source)
    is_built_in = name.partition(".")[0] in {*sys.stdlib_module_names, "torch", "triton", "pybind11_builtins"}
    return Origin.FRAMEWORK if is_built_in else Origin.USER


@cache
def origin_of_file(file: str) -> Origin:
    if is_kbench(file) or file.startswith((*_FRAMEWORK_FOLDERS, "<frozen")):
        return Origin.FRAMEWORK
    if folder := next((each for each in SITE_FOLDERS if f"/{each}/" in file), None):
        return Origin.FRAMEWORK if f"/{folder}/triton/" in file else Origin.INSTALLED
    return Origin.FRAMEWORK if is_library(file) else Origin.USER
