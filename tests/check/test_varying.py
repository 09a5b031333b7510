"""Each output must repeat to the bit unless it is a sum, whatever the other outputs do."""

from itertools import count

import pytest

from kbench.model.outcome import Cause, Remark
from kbench.spec import Tensor
from tests.support.checks import last_outcome, one_call


def wobbling(reference, places):
    calls = count()

    def kernel(x):
        moves = next(calls) % 2
        return [y.nextafter(y + 1) if moves and place in places else y for place, y in enumerate(reference(x))]

    return kernel


@pytest.mark.parametrize(
    ("reference", "places", "cause"),
    [
        (lambda x: (x.sum(1), x.exp()), [0], None),
        (lambda x: (x.sum(1), x.exp()), [0, 1], Cause.NONDETERMINISTIC),
        (lambda x: (x.exp(), x.sum(1)), [0, 1], Cause.NONDETERMINISTIC),
        (lambda x: (x.round().argmax(1), x.exp()), [1], Cause.NONDETERMINISTIC),
    ],
)
def test_an_output_that_may_vary_excuses_no_other(reference, places, cause):
    outcome = last_outcome(one_call(reference, Tensor((16, 512), "fp32")), wobbling(reference, places))
    assert (outcome.cause, Remark.VARIES in outcome.remarks) == (cause, cause is None)
