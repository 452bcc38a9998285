import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgemapo.aggregator.mixing import Contribution, mix
from edgemapo.aggregator.settings import Settings
from edgemapo.aggregator.weighting import capped, entropy_weights
from edgemapo.core.layout import Block, Layout


def test_entropy_weights_worked_by_hand():
    # 10 * e^0 : 30 * e^(ln 2) = 1 : 6
    assert entropy_weights(np.array([10, 30]), np.array([1, 1 + 0.5 * np.log(2)]), 0.5) == pytest.approx([1 / 7, 6 / 7])
    assert capped(np.array([0.7, 0.2, 0.05, 0.05]), 0.5) == pytest.approx([0.5, 1 / 3, 1 / 12, 1 / 12])


@given(st.lists(st.tuples(st.integers(1, 2**52), st.floats(-1e38, 1e38)), min_size=1, max_size=30))
def test_no_claim_earns_more_than_twice_the_uniform_share(claims):
    b = np.ones(1, np.float32)
    cohort = {str(n): Contribution(rows, loss, b) for n, (rows, loss) in enumerate(claims)}
    weights = list(mix(cohort, Layout((Block(1),)), Settings()).weights.values())
    assert sum(weights) == pytest.approx(1)
    assert max(weights) <= 2.0001 / len(claims)
