import os
import pickle

import pytest
import torch

from kbench._compat.tensors import negative_view
from kbench.check.cache.entries import Entry, Unreadable, read_entry
from kbench.check.cache.store import Store
from kbench.model.workspace import LEDGER, CacheFolder
from tests.support.checks import DEVICES

BLOCK = 4096


@pytest.fixture
def round_trip(tmp_path):
    def through_a_file(entry, arguments=None, cut=0):
        with (path := tmp_path / "entry").open("wb") as file:
            entry.write(file)
            file.truncate(entry.size - cut)
        with path.open("rb") as file:
            return read_entry(file, path.stat().st_size, arguments or {})

    return through_a_file


def form(x):
    return x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.is_conj(), x.is_neg(), x.requires_grad


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_keep_their_strides_devices_and_shared_memory(round_trip, device):
    x = torch.randn(4, 6, device=device)
    tensors = [x, x, x.t()[1:], x[0].expand(3, 6), x.bfloat16(), x.to(torch.float8_e4m3fn), x > 0, x.cpu().double()]
    tensors += [x.view(torch.complex64).conj(), negative_view(x), x.sum().requires_grad_(), x.new_empty(0, 2)]
    read, selected = round_trip(Entry((tensors, x.max(0)), {}))
    assert list(map(form, read)) == list(map(form, tensors))
    assert [each.tolist() for each in read] == [each.tolist() for each in tensors]
    assert (read[0] is read[1], read[2].data_ptr() - read[0].data_ptr()) == (True, 4)
    assert torch.equal(selected.indices, x.argmax(0))


@pytest.mark.parametrize("device", DEVICES)
def test_an_entry_refers_to_the_readers_arguments_and_writes_them(round_trip, device):
    own, others = ({"a": torch.zeros(4, device=device), "b": torch.ones(4, device=device)} for _ in range(2))
    entry = Entry((own["a"].add_(7), own["b"][2:]), own, ["a"])
    with pytest.raises(Unreadable):
        round_trip(entry, others, cut=1)
    assert not others["a"].any()
    returned, view = round_trip(entry, others)
    assert (returned is others["a"], returned.tolist()) == (True, [7] * 4)
    assert view.data_ptr() == others["b"][2:].data_ptr()


@pytest.mark.parametrize(
    "make",
    [
        torch.Tensor.to_sparse,
        lambda x: torch.from_numpy(x.numpy()),
        lambda x: x.as_subclass(type("T", (torch.Tensor,), {})),
    ],
)
def test_a_tensor_that_would_not_come_back_the_same_is_refused(make):
    x = torch.ones(2)
    with pytest.raises(pickle.PicklingError):
        Entry(make(x), {"x": x})


def add(store, *keys):
    for key in keys:
        store.add(key, BLOCK, lambda file: file.write(bytes(BLOCK)))


def kept(folder):
    return {each.name for each in folder.iterdir()} - {LEDGER}


def test_a_full_store_keeps_what_this_run_has_used_and_drops_the_oldest_of_the_rest(tmp_path):
    folder = CacheFolder(tmp_path, 3 * BLOCK)
    add(Store(folder), *"abcd")
    assert kept(tmp_path) == set("abc")
    for age, key in enumerate("abc"):
        os.utime(tmp_path / key, (age, age))
    later = Store(folder)
    later.open("a").close()
    add(later, *"efg")
    assert kept(tmp_path) == set("aef")


def test_a_file_is_not_found_until_it_is_whole_and_a_full_disk_is_no_error(tmp_path):
    store = Store(CacheFolder(tmp_path, 3 * BLOCK))
    found = []

    def write(file):
        file.write(b"half")
        found.append(store.open("a"))
        raise OSError("No space left on device")

    store.add("a", 8, write)
    assert (found, kept(tmp_path)) == ([None], set())
