import itertools

from hypothesis import given
from hypothesis import strategies as st

from stichos.trainables.data.batches import IGNORE_INDEX
from stichos.trainables.data.windows import pack_sentences, split_windows


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40), st.integers(8, 20))
def test_split_windows_labels_each_token_once(word_lengths, max_length):
    windows = list(split_windows([len(word_lengths)], ([9] * length for length in word_lengths), max_length))
    assert all(len(window.token_ids) == len(window.word_indices) <= max_length - 2 for window in windows)
    labeled = [word for window in windows for word in window.word_indices if word != IGNORE_INDEX]
    assert labeled == [word for word, length in enumerate(word_lengths) for _ in range(max(1, length))]


@given(st.lists(st.lists(st.integers(0, 9), max_size=5), max_size=12), st.integers(8, 30))
def test_pack_sentences_packs_whole_sentences_within_max_length(sentence_sizes, max_length):
    subwords = [[9] * size for sentence in sentence_sizes for size in sentence]
    ends = list(itertools.accumulate(map(len, sentence_sizes), initial=0))
    group_ends = list(itertools.accumulate(pack_sentences(map(len, sentence_sizes), subwords, max_length), initial=0))
    assert set(group_ends) <= set(ends) and group_ends[-1] == ends[-1]
    for first, last in itertools.pairwise(group_ends):
        is_joined = any(first < end < last for end in ends)
        assert not is_joined or sum(len(word) or 1 for word in subwords[first:last]) <= max_length - 2
