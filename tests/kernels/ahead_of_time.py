"""Triton launches, compiled with no GPU."""

from typing import NamedTuple
from unittest import mock

from kbench import kernels
from kbench.kernels._shared import fast_path
from kbench.kernels._shared.backends import Backends

SM_90 = ("cuda", 90, 32)


class Launch(NamedTuple):
    compiled: object
    programs: int
    values: list


def compile_launches(*operands, target=SM_90, function=kernels.sub, **keywords):
    """The launches that a call on CPU tensors would make on a GPU."""
    from kbench.kernels._shared import triton_host

    launches = []

    def record(kernel, programs, device, values, *, threads):
        launches.append(Launch(compile_kernel(kernel, values, threads, target), programs, values))

    fast_path.forget()
    with (
        mock.patch.object(Backends, "choose", lambda self, name, device: self.load("triton")),
        mock.patch.object(triton_host, "launch", record),
    ):
        function(*operands, **keywords)
    fast_path.forget()
    return launches


def compile_kernel(kernel, arguments, threads, target):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    options = {"num_warps": -(-threads // target[2]), "enable_fp_fusion": False}
    compiler = make_backend(GPUTarget(*target))
    bound = create_function_from_signature(kernel.signature, kernel.params, compiler)(*arguments, **options)
    parsed, *source = kernel._pack_args(compiler, options, *bound)
    return triton.compile(ASTSource(kernel, *source), compiler.target, vars(parsed))
