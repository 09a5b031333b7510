from collections import OrderedDict, namedtuple

import torch

from kbench.model import nested

Pair = namedtuple("Pair", "left right")


class Outputs(dict):
    pass


def test_subclasses_of_containers_are_walked_in_their_own_order():
    value = Outputs(z=Pair(1, None), a=[torch.Size([2]), OrderedDict(k=3)])
    assert list(nested.named_leaves(value, "x")) == [
        ("x['z'][0]", 1),
        ("x['z'][1]", None),
        ("x['a'][0][0]", 2),
        ("x['a'][1]['k']", 3),
    ]
    assert nested.leaves(value) == [1, None, 2, 3]


def test_replacing_leaves_keeps_the_kind_of_a_tuple():
    pair, size = nested.replace_leaves([Pair(1, Outputs(a=2)), torch.Size([3])], lambda x: 2 * x)
    assert (pair.right, size, type(size)) == ({"a": 4}, (6,), torch.Size)
