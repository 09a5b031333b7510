"""The corpus's kernels by name, and the third of them that is held out."""

import hashlib

SEED = 31
LIBRARIES = {
    "fla": (
        *("chunk_gla", "chunk_rwkv6", "chunk_delta_rule", "chunk_gated_delta_rule", "chunk_simple_gla"),
        *("chunk_retention", "chunk_linear_attn", "fused_recurrent_gla", "fused_recurrent_simple_gla"),
        *("fused_recurrent_gated_delta_rule", "fused_recurrent_hgrn", "parallel_attn", "parallel_forgetting_attn"),
        *("l2norm", "rms_norm_gated"),
    ),
    "torch": ("flex_alibi", "flex_softcap", "sdpa_flash", "sdpa_efficient", "sdpa_cudnn", "sdpa_math"),
    "flag": ("flash", "split_kv", "piecewise", "paged"),
    "tutorials": ("attention", "softmax", "matmul", "layer_norm", "grouped_gemm", "persistent_matmul"),
    "liger": (
        *("rms_norm", "layer_norm", "group_norm", "poly_norm", "fused_add_rms_norm", "dyt", "rope", "swiglu"),
        *("geglu", "softmax", "cross_entropy", "fused_linear_cross_entropy", "kl_div", "jsd"),
    ),
}
STUDIED = ("torch.sdpa_flash", "fla.chunk_gla")  # the tolerance was designed with these in view


def _held_out(library: str) -> list[str]:
    """Returns the third of a library's kernels whose SHA-256 of "SEED/name" is lowest, apart from `STUDIED`."""
    names = [f"{library}.{each}" for each in LIBRARIES[library]]
    ranked = sorted(set(names) - set(STUDIED), key=lambda name: hashlib.sha256(f"{SEED}/{name}".encode()).digest())
    return ranked[: round(len(names) / 3)]


KERNELS = [f"{library}.{each}" for library, names in LIBRARIES.items() for each in names]
HELD_OUT = [name for name in KERNELS if name in _held_out(name.partition(".")[0])]
DEVELOPMENT = [name for name in KERNELS if name not in HELD_OUT]
