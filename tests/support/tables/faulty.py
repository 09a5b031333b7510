"""An operator whose `fault` argument says how its kernel should misbehave."""

import ctypes
import os
import signal
import time

import torch

from kbench.spec import Call, Op, Tensor, sweep

HOSTILE = "=cmd() [bold red]x[/oops] :smile: \x1b[2J\nsecond line"


def reference(x, fault):
    return x + 1


def kernel(x, fault, backend):
    result = x + 1
    if fault == "wrong":
        result[2, 3:5] = 1000
    elif fault == "segfault":
        ctypes.string_at(0)
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "exit":
        print("last words")
        os._exit(0)
    elif fault == "hang":
        time.sleep(600)
    elif fault == "memory":
        torch.empty(2**50, device=x.device)
    elif fault == "raise":
        raise ValueError(HOSTILE)
    elif fault == "slow":
        time.sleep(0.002)
    elif fault == "sync":
        result.sum().item()
    elif fault == "uncapturable":
        torch.cuda.current_stream().query()
    elif fault == "illegal":
        poke_far_outside(x)
    return result


def poke_far_outside(x):
    from _poke import poke

    poke[(1,)](x)


def call(shape, fault):
    return Call(Tensor(shape, "fp32"), fault)


ANYWHERE = ["none", "wrong", "segfault", "killed", "exit", "hang", "memory", "raise", "slow"]

OP = Op(
    reference=reference,
    kernel=kernel,
    backends=["triton", "cpu"],
    sweeps=[
        sweep("any", shape=[(4, 8)], fault=ANYWHERE, call=call),
        sweep("gpu", shape=[(4, 8)], fault=["illegal", "sync", "uncapturable"], call=call, suite={"cuda": "default"}),
        sweep("huge", shape=[(2**40,)], fault=["none"], call=call),
        sweep("last", shape=[(4, 8)], fault=["none"], call=call, any_shape=True),
    ],
)
