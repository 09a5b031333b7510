"""Block pointers, made of plain pointers and masks, so that one set of checks serves every release of Triton."""

from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

from .errors import InvalidKernel
from .log import log

_ARE_REMOVED = not hasattr(TritonSemantic, "make_block_ptr") and not hasattr(tl.core, "_block_ptr")


@dataclass(frozen=True)
class BlockPointer:
    base: Any
    shape: list[Any]
    strides: list[Any]
    offsets: list[Any]
    block_shape: list[int]

    @property
    def dtype(self) -> Any:
        return self.base.dtype

    type = dtype

    def advance(self, offsets: Any) -> "BlockPointer":
        return replace(self, offsets=[old + new for old, new in zip(self.offsets, _listed(offsets), strict=True)])

    def load(self, boundary_check: Any = (), padding_option: str = "", **options: Any) -> Any:
        pointers, mask = self._lanes(boundary_check)
        other = None if mask is None else float("nan") if padding_option == "nan" else 0.0
        return tl.load(pointers, mask, other, **options)

    def store(self, value: Any, boundary_check: Any = (), **options: Any) -> None:
        pointers, mask = self._lanes(boundary_check)
        tl.store(pointers, value, mask, **options)

    def _lanes(self, boundary_check: Any) -> tuple[Any, Any]:
        pointers, mask, dims = self.base, None, range(len(self.block_shape))
        for dim, size in enumerate(self.block_shape):
            indices = self.offsets[dim].to(tl.int64) + tl.arange(0, size)
            indices = tl.reshape(indices, [size if each == dim else 1 for each in dims])
            pointers = pointers + indices * self.strides[dim]
            if dim in _listed(boundary_check or ()) or boundary_check == dim:
                inside = (indices >= 0) & (indices < self.shape[dim])
                mask = inside if mask is None else mask & inside
        return pointers, mask


def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> BlockPointer:
    log.block_pointers |= _ARE_REMOVED
    log.needs_kbench |= _ARE_REMOVED
    starts = [tl.core.to_tensor(each) for each in _listed(offsets)]
    if any(each.dtype.primitive_bitwidth > 32 for each in starts):
        raise InvalidKernel("the offsets of a block pointer must be 32 bits wide")
    return BlockPointer(base, _listed(shape), _listed(strides), starts, _listed(block_shape))


def advance(base: BlockPointer, offsets: Any) -> BlockPointer:
    return base.advance(offsets)


def accepted_by(plain: Any, method: Any) -> Any:
    """`tl.load` or `tl.store`, for a block pointer too."""

    def access(pointer: Any, *args: Any, **kwargs: Any) -> Any:
        return (method if isinstance(pointer, BlockPointer) else plain)(pointer, *args, **kwargs)

    return access


def _listed(value: Any) -> list[Any]:
    value = tl.core._unwrap_if_constexpr(value)
    return list(map(tl.core._unwrap_if_constexpr, value)) if isinstance(value, tuple | list | tl.tuple) else [value]
