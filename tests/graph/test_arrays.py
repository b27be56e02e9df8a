import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmsgg.graph.arrays import Columns, Relations


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 1000), st.integers(0, 6), st.booleans())
def test_relations_join_the_same_entities_after_any_selection(seed, count, as_mask):
    rng = np.random.default_rng(seed)
    names = np.array(list("abcdef"))
    relations = Relations(pairs=rng.integers(6, size=(seed % 9, 2)), ids=np.arange(seed % 9))
    kept = rng.permutation(6)[:count]
    kept = np.isin(np.arange(6), kept) if as_mask else kept
    left = relations.among(kept)
    expected = [i for i, pair in enumerate(names[relations.pairs]) if {*pair} <= {*names[kept]}]
    assert left.ids.tolist() == expected
    assert (names[kept][left.pairs] == names[relations.pairs][expected]).all()


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="labels, scores"):
        Columns(labels=np.zeros(2)).having(scores=np.zeros(3))
