from kbench.spec import Call, Op, Tensor, sweep


def prepare(backend):
    raise RuntimeError("ninja said much\nkernel.cpp:1: error: expected ';'")


OP = Op(
    reference=abs,
    kernel=abs,
    backends=["triton", "cpu"],
    prepare=prepare,
    sweeps=[sweep("any", shape=[(1,), (2,)], call=lambda shape: Call(Tensor(shape, "fp32")))],
)
