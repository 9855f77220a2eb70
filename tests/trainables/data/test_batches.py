import itertools

import numpy as np
import pytest

from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import MASK_ID, PAD_ID, SPECIAL_TOKENS
from stichos.trainables.data import batches as batches_module
from stichos.trainables.data.batches import IGNORE_INDEX, MaskedDataset, prefetch_batches


def test_masked_dataset_remasks_with_roberta_probabilities(toy_data):
    dataset = MaskedDataset(Shard.from_file(toy_data.train_path), 32, 500)
    batches = dataset.iterate_batches(1000, 0.2, (0,))
    first, second = next(batches), next(batches)
    is_target = first.labels != IGNORE_INDEX
    assert is_target.sum() / first.token_count == pytest.approx(0.2, abs=0.001)
    assert (first.input_ids[is_target] == MASK_ID).mean() == pytest.approx(0.8, abs=0.03)
    assert (first.input_ids[is_target] == first.targets).mean() == pytest.approx(0.1, abs=0.03)
    assert first.targets.min() >= len(SPECIAL_TOKENS)
    assert not np.array_equal(np.sort(first.targets), np.sort(second.targets))


def make_unique_token_dataset(sentence_count):
    """Return the token ids and the dataset of a shard in which every token id is unique."""
    bounds = np.cumsum([0, *np.random.default_rng(0).integers(1, 40, sentence_count)])
    tokens = np.arange(bounds[-1]) + len(SPECIAL_TOKENS)
    return tokens, MaskedDataset(Shard(tokens, bounds, bounds[[*range(0, sentence_count, 50), -1]]), 32, tokens[-1] + 1)


def test_masked_dataset_yields_each_token_once_per_epoch_and_reshuffles(monkeypatch):
    monkeypatch.setattr(batches_module, "_SHUFFLE_BUFFER_BLOCKS", 3)
    tokens, dataset = make_unique_token_dataset(700)
    unmasked = (
        np.where(batch.labels == IGNORE_INDEX, batch.input_ids, batch.labels)[0]
        for batch in dataset.iterate_batches(1, 0.3, (0,))
    )
    stream = itertools.chain.from_iterable(row[row >= len(SPECIAL_TOKENS)] for row in unmasked)
    first, second = (list(itertools.islice(stream, len(tokens))) for _ in range(2))
    assert sorted(first) == sorted(second) == tokens.tolist()
    assert first != second


def test_masked_dataset_limits_padding_and_prefetch_preserves_order():
    _, dataset = make_unique_token_dataset(3000)
    batches = list(itertools.islice(dataset.iterate_batches(8, 0.3, (0,)), 64))
    assert np.concatenate([batch.input_ids.ravel() == PAD_ID for batch in batches]).mean() < 0.1
    for batch, prefetched in zip(batches, prefetch_batches(dataset.iterate_batches(8, 0.3, (0,))), strict=False):
        assert np.array_equal(batch.input_ids, prefetched.input_ids)
