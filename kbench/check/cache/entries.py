"""The format of a cache entry: a pickle, followed by the raw bytes of the storages of its tensors.

Unlike `torch.save`, it can refer to a call's arguments. So a result that is an argument or a view of one comes back as
such, and what the call wrote into an argument is written there again.
"""

import io
import pickle
import sys
from collections.abc import Collection, Mapping
from typing import IO, Any

import torch

from ..._compat.tensors import negative_view, storage_id
from ...calls.dispatch import is_plain
from ...calls.outputs import share_memory
from .checksum import bytes_of

Tensors = Mapping[str, torch.Tensor]

_CHUNK_BYTES = 2**26  # of a GPU's storage, that pass through host memory at once


class Entry:
    """A value that is ready to be written. Making one raises if the value could not be read back as it is."""

    def __init__(self, value: Any, arguments: Tensors, written: Collection[str] = ()) -> None:
        """`written` names the arguments whose memory is part of the entry."""
        pickler = _Pickler(stream := io.BytesIO(), arguments)
        pickler.dump(value)
        changed = {storage_id(arguments[name]): name for name in written}.values()
        layout = [(each.nbytes(), str(each.device)) for each in pickler.storages]
        self._header = pickle.dumps((layout, list(changed), stream.getvalue()))
        self._storages = [*pickler.storages, *(arguments[name].untyped_storage() for name in changed)]
        self.size = len(self._header) + sum(each.nbytes() for each in self._storages)

    def write(self, file: IO[bytes]) -> None:
        file.write(self._header)
        for storage in self._storages:
            for chunk in bytes_of(storage).split(_CHUNK_BYTES):
                file.write(chunk.cpu().numpy().data)


class Unreadable(Exception):
    """Raised for an entry that this process cannot read. No argument has been changed."""


def read_entry(file: io.BufferedReader, size: int, arguments: Tensors) -> Any:
    """Returns the value in a file of `size` bytes, and writes into the arguments what was written there."""
    try:
        layout, changed, pickled = pickle.load(file)
        written = [arguments[name].untyped_storage() for name in changed]
        is_whole = file.tell() + sum(each for each, _ in layout) + sum(each.nbytes() for each in written) == size
    except Exception as error:
        raise Unreadable(str(error)) from None
    if not is_whole:
        raise Unreadable("it is cut short")
    storages = [torch.empty(count, dtype=torch.uint8, device=device).untyped_storage() for count, device in layout]
    for each in storages:
        _fill(each, file)
    try:
        value = _Unpickler(io.BytesIO(pickled), arguments, storages).load()
    except Exception as error:  # as for a class that only the writer had imported
        raise Unreadable(str(error)) from None
    for each in written:
        _fill(each, file)
    return value


def _fill(storage: torch.UntypedStorage, file: io.BufferedReader) -> None:
    for chunk in bytes_of(storage).split(_CHUNK_BYTES):
        on_host = chunk if chunk.is_cpu else torch.empty_like(chunk, device="cpu")
        file.readinto(on_host.numpy().data)
        if on_host is not chunk:
            chunk.copy_(on_host)


class _Pickler(pickle.Pickler):
    """Writes each tensor as its place in an argument's storage, or in one of `storages`."""

    def __init__(self, file: IO[bytes], arguments: Tensors) -> None:
        super().__init__(file)
        self.storages: list[torch.UntypedStorage] = []
        self._arguments = arguments
        self._places: dict[int, str | int] = {storage_id(each): name for name, each in arguments.items()}
        self._tensors: dict[int, tuple[Any, torch.Tensor]] = {
            id(each): (name, each) for name, each in arguments.items()
        }

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        if id(value) not in self._tensors:
            form = value.dtype, value.storage_offset(), tuple(value.shape), value.stride()
            flags = value.is_conj(), value.is_neg(), value.requires_grad
            self._tensors[id(value)] = (len(self._tensors), self._place_of(value), form, flags), value
        return self._tensors[id(value)][0]

    def _place_of(self, tensor: torch.Tensor) -> str | int:
        if not is_plain(tensor) or vars(tensor):
            raise pickle.PicklingError("the tensor is more than its elements")
        if storage_id(tensor) not in self._places:
            others = (each for _, each in self._tensors.values()) if not tensor.untyped_storage().resizable() else ()
            if any(share_memory(tensor, each) for each in others):
                raise pickle.PicklingError("the tensor wraps the memory of another, as after `from_numpy`")
            self._places[storage_id(tensor)] = len(self.storages)
            self.storages.append(tensor.untyped_storage())
        return self._places[storage_id(tensor)]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], arguments: Tensors, storages: list[torch.UntypedStorage]) -> None:
        super().__init__(file)
        self._arguments, self._storages = arguments, storages
        self._tensors: dict[int, torch.Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules:  # it may be another kernel's file
            raise pickle.UnpicklingError(f"{module} has not been imported")
        return super().find_class(module, name)

    def persistent_load(self, described: Any) -> torch.Tensor:
        if isinstance(described, str):
            return self._arguments[described]
        number, place, (dtype, *geometry), (is_conj, is_neg, requires_grad) = described
        if number not in self._tensors:
            storage = self._arguments[place].untyped_storage() if isinstance(place, str) else self._storages[place]
            tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)
            tensor = tensor.conj() if is_conj else tensor
            self._tensors[number] = (negative_view(tensor) if is_neg else tensor).requires_grad_(requires_grad)
        return self._tensors[number]
