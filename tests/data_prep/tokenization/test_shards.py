import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stichos.data_prep.tokenization.shards import Shard


@given(st.lists(st.lists(st.integers(0, 25), min_size=1, max_size=8), min_size=1, max_size=4), st.integers(6, 16))
def test_pack_sequences_keeps_whole_sentences_of_one_passage(passages, capacity):
    sentence_bounds = np.cumsum([0, *itertools.chain(*passages)])
    passage_bounds = np.cumsum([0, *map(sum, passages)])
    bounds = Shard(np.zeros(sentence_bounds[-1]), sentence_bounds, passage_bounds).pack_sequences(capacity)
    assert all(0 < length <= capacity for length in np.diff(bounds))
    assert set(passage_bounds) <= set(bounds)
    for start, end in itertools.pairwise(sentence_bounds):
        assert end - start > capacity or not any(start < bound < end for bound in bounds)
