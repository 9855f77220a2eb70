"""The batch type, and masked batches. These depend only on the seed and the step, not on the world size."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import CLS_ID, MASK_ID, PAD_ID, SEP_ID, SPECIAL_TOKENS

IGNORE_INDEX = -100
# Validation losses are also computed for this many contiguous parts, whose spread gives the confidence intervals.
EVALUATION_GROUP_COUNT = 16
# Matrix kernels are compiled per shape, so sizes are rounded up to limit the number of shapes.
_LENGTH_MULTIPLE, _TARGET_MULTIPLE, _TARGET_COUNTS_PER_DOUBLING = 8, 32, 16
_VALIDATION_MASK_PROB = 0.15
_MAX_VALIDATION_TOKENS, _MAX_VALIDATION_PASSES = 40_000, 4
# Cumulative probabilities: 80% of targets become the mask token, and 10% a random token.
_MASK_THRESHOLD, _RANDOM_TOKEN_THRESHOLD = 0.8, 0.9
_BLOCK_SENTENCES_PER_POSITION = 2
_SHUFFLE_BUFFER_BLOCKS, _SORT_BUFFER_BATCHES = 512, 16


def get_padded_length(token_count: int, max_length: int) -> int:
    """Return the padded length of a sequence with `token_count` tokens and two special tokens."""
    return min(max_length, math.ceil((token_count + 2) / _LENGTH_MULTIPLE) * _LENGTH_MULTIPLE)


@dataclass(frozen=True)
class Batch:
    input_ids: np.ndarray
    labels: np.ndarray
    """The target at each position of `input_ids`, or IGNORE_INDEX."""

    def __len__(self) -> int:
        return len(self.input_ids)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.input_ids[rows], self.labels[rows])

    @property
    def targets(self) -> np.ndarray:
        return self.labels[self.labels != IGNORE_INDEX]

    @property
    def target_indices(self) -> np.ndarray:
        """The indices of the targets in the flattened `input_ids`, padded with zeros."""
        indices = np.flatnonzero(self.labels != IGNORE_INDEX)
        multiple = max(_TARGET_MULTIPLE, 2 ** len(indices).bit_length() // _TARGET_COUNTS_PER_DOUBLING // 2)
        return np.pad(indices, (0, -len(indices) % multiple))

    @property
    def loss_inputs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`input_ids`, `target_indices`, and `targets` padded to the same length with IGNORE_INDEX."""
        indices, targets = self.target_indices, self.targets
        return self.input_ids, indices, np.pad(targets, (0, len(indices) - len(targets)), constant_values=IGNORE_INDEX)

    @property
    def token_count(self) -> int:
        """Excludes padding and each sequence's two special tokens."""
        return int((self.input_ids != PAD_ID).sum()) - 2 * len(self)

    @property
    def unmasked_ids(self) -> np.ndarray:
        return np.where(self.labels == IGNORE_INDEX, self.input_ids, self.labels)

    def mask_all_targets(self) -> "Batch":
        """Replace every target with the mask token. RoBERTa keeps 10% and replaces 10% with random tokens."""
        return Batch(np.where(self.labels == IGNORE_INDEX, self.input_ids, MASK_ID), self.labels)

    def label_all_positions(self, length: int) -> "Batch":
        """Pad to `length`, and make every position a target, including special tokens and padding."""
        padding = (0, 0), (0, length - self.input_ids.shape[1])
        return Batch(*(np.pad(ids, padding, constant_values=PAD_ID) for ids in (self.input_ids, self.unmasked_ids)))

    def split_into_groups(self) -> list["Batch"]:
        """Return up to EVALUATION_GROUP_COUNT contiguous parts that have targets."""
        bounds = np.linspace(0, len(self), EVALUATION_GROUP_COUNT + 1).astype(int)
        groups = (self[start:end] for start, end in itertools.pairwise(bounds))
        return [group for group in groups if len(group.targets)]

    def split_by_length(self, max_batch_size: int) -> list["Batch"]:
        """Return micro-batches of sequences with similar lengths, with excess padding removed."""
        lengths = ((self.input_ids != PAD_ID) | (self.labels != IGNORE_INDEX)).sum(1) - 2
        order = lengths.argsort(kind="stable")
        micro_batches = []
        for start in range(0, len(self), max_batch_size):
            rows = order[start : start + max_batch_size]
            length = get_padded_length(lengths[rows[-1]], self.input_ids.shape[1])
            micro_batches.append(Batch(self.input_ids[rows, :length], self.labels[rows, :length]))
        return micro_batches


class MaskedDataset:
    """A shard packed into sequences of up to `max_length` tokens. A span is a sequence's (offset, length)."""

    def __init__(self, shard: Shard, max_length: int, vocab_size: int) -> None:
        self._shard, self._max_length, self._vocab_size = shard, max_length, vocab_size

    def iterate_batches(
        self, batch_size: int, mask_prob: float, seed: tuple[int, ...], first_step: int = 0
    ) -> Iterator[Batch]:
        """Yield batches of similar-length sequences indefinitely, reshuffled each epoch and remasked each step."""
        for step, spans in itertools.islice(enumerate(self._batch_spans(batch_size, seed)), first_step, None):
            # Each step has its own RNG, so that skipping to `first_step` draws no masks.
            rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[step]))
            yield self._mask_spans(spans, mask_prob, rng, get_padded_length(spans[-1, 1], self._max_length))

    def sample_fixed_batch(self) -> Batch:
        """Return a deterministic batch: evenly spaced sequences of a large shard, or several passes of a small one."""
        spans = self._pack_sentences(slice(None))
        count = min(_MAX_VALIDATION_TOKENS // self._max_length, _MAX_VALIDATION_PASSES * len(spans))
        sample = spans[np.arange(count) * len(spans) // count]
        return self._mask_spans(sample, _VALIDATION_MASK_PROB, np.random.default_rng(0), self._max_length)

    def _batch_spans(self, batch_size: int, seed: tuple[int, ...]) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(seed)
        buffer = np.empty((0, 2), np.int64)
        for spans in self._shuffle_spans(rng):
            buffer = np.concatenate([buffer, spans])
            while batch_count := min(len(buffer) // batch_size, _SORT_BUFFER_BATCHES):
                pool, buffer = np.split(buffer, [batch_count * batch_size])
                yield from rng.permutation(pool[pool[:, 1].argsort(kind="stable")].reshape(batch_count, batch_size, 2))

    def _shuffle_spans(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Blocks of sentences are packed lazily, so the startup time does not depend on the corpus size."""
        block_size = _BLOCK_SENTENCES_PER_POSITION * self._max_length
        while True:
            starts = rng.permutation(np.arange(0, self._shard.sentence_count, block_size))
            for group in np.array_split(starts, math.ceil(len(starts) / _SHUFFLE_BUFFER_BLOCKS)):
                blocks = [self._pack_sentences(slice(start, start + block_size)) for start in group]
                yield rng.permutation(np.concatenate(blocks))

    def _pack_sentences(self, sentences: slice) -> np.ndarray:
        bounds = self._shard.pack_sequences(self._max_length - 2, sentences)
        return np.stack([bounds[:-1], np.diff(bounds)], axis=1)

    def _mask_spans(self, spans: np.ndarray, mask_prob: float, rng: np.random.Generator, padded_length: int) -> Batch:
        offsets, lengths = spans.T
        rows, columns = np.nonzero(np.arange(padded_length) < lengths[:, None])
        input_ids = np.full((len(spans), padded_length), PAD_ID, np.int64)
        input_ids[:, 0] = CLS_ID
        input_ids[rows, columns + 1] = self._shard.tokens[offsets[rows] + columns]
        input_ids[np.arange(len(spans)), lengths + 1] = SEP_ID

        selected = rng.choice(len(rows), max(1, round(mask_prob * len(rows))), replace=False)
        targets = rows[selected], columns[selected] + 1
        labels = np.full_like(input_ids, IGNORE_INDEX)
        labels[targets] = input_ids[targets]
        uniform = rng.random(len(selected))
        random_ids = rng.integers(len(SPECIAL_TOKENS), self._vocab_size, len(selected))
        conditions = [uniform < _MASK_THRESHOLD, uniform < _RANDOM_TOKEN_THRESHOLD]
        input_ids[targets] = np.select(conditions, [MASK_ID, random_ids], input_ids[targets])
        return Batch(input_ids, labels)


def load_validation_batch(data: PreparedData, max_length: int) -> Batch:
    """Return the sequences and masks on which every trial is evaluated."""
    dataset = MaskedDataset(Shard.from_file(data.validation_path), max_length, data.manifest.vocab_size)
    return dataset.sample_fixed_batch()


def prefetch_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Advance the infinite iterator `batches` one batch ahead, on a background thread."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches)
        while True:
            batch, future = future.result(), executor.submit(next, batches)
            yield batch
