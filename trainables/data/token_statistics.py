"""Unigram frequencies and co-occurrence vectors of the tokens."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.tokenization.shards import Shard
from stichos.trainables.data.batches import load_validation_batch

_CHUNK_COUNT, _MAX_CHUNK_TOKENS = 256, 2**16
_CONTEXT_OFFSETS = (-2, -1, 1, 2)
_MAX_CONTEXT_TOKENS = 2048
_SVD_RANK, _SVD_ITERATIONS = 192, 2
# log1p(ratio / _PMI_SMOOTHING) is logarithmic only for pairs whose observed/expected ratio exceeds this.
_PMI_SMOOTHING = 2


class TokenStatistics(NamedTuple):
    log_probs: Tensor
    vectors: Tensor
    """One row per token, with columns in order of decreasing singular value."""


@lru_cache(maxsize=4)
def compute_token_statistics(shard_path: Path, vocab_size: int) -> TokenStatistics:
    """Uses an evenly spaced sample of bounded size. The result is cached for the worker's next trial."""
    chunks = [chunk[:_MAX_CHUNK_TOKENS] for chunk in np.array_split(Shard.from_file(shard_path).tokens, _CHUNK_COUNT)]
    log_probs = _estimate_log_probs(chunks, vocab_size)
    vectors = _reduce_dimensions(_compute_pmi(np.concatenate(chunks), np.exp(log_probs)))
    return TokenStatistics(torch.from_numpy(log_probs).float(), torch.from_numpy(vectors))


def compute_unigram_probs(shard_path: Path, vocab_size: int) -> np.ndarray:
    # Chunked, because np.bincount copies its input.
    return np.exp(_estimate_log_probs(np.array_split(Shard.from_file(shard_path).tokens, _CHUNK_COUNT), vocab_size))


def compute_unigram_loss(data: PreparedData, max_length: int) -> float:
    """Return the loss of a unigram model on the validation batch."""
    targets = load_validation_batch(data, max_length).targets
    return float(-np.log(compute_unigram_probs(data.train_path, data.manifest.vocab_size)[targets]).mean())


def _estimate_log_probs(chunks: list[np.ndarray], vocab_size: int) -> np.ndarray:
    counts = sum((np.bincount(chunk, minlength=vocab_size) for chunk in chunks), np.ones(vocab_size))
    return np.log(counts / counts.sum())


def _compute_pmi(token_ids: np.ndarray, probs: np.ndarray) -> sparse.csr_array:
    """Return the smoothed pointwise mutual information of each token with the most frequent tokens, per offset."""
    context_ids = np.argsort(-probs, kind="stable")[:_MAX_CONTEXT_TOKENS]
    column_by_id = np.full(len(probs), -1, np.int32)
    column_by_id[context_ids] = np.arange(len(context_ids))
    blocks, shape = [], (len(probs), len(context_ids))
    for offset in _CONTEXT_OFFSETS:
        columns = np.roll(column_by_id[token_ids], -offset)
        indices = token_ids[columns >= 0], columns[columns >= 0]
        pairs = sparse.csr_array((np.ones(len(indices[0]), np.float32), indices), shape).tocoo()
        expected_counts = probs[pairs.row] * probs[context_ids][pairs.col] * len(token_ids)
        pairs.data = (np.log1p(pairs.data / expected_counts / _PMI_SMOOTHING) / abs(offset)).astype(np.float32)
        blocks.append(pairs)
    return sparse.hstack(blocks, format="csr")


def _reduce_dimensions(matrix: sparse.csr_array) -> np.ndarray:
    """Randomized SVD of the mean-centered `matrix`. Importing scikit-learn's would cost each worker one second."""
    mean = matrix.mean(0, dtype=np.float32)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], min(_SVD_RANK, *matrix.shape)), np.float32)
    for _ in range(_SVD_ITERATIONS):
        projected = matrix @ basis - mean @ basis
        basis = np.linalg.qr(matrix.T @ projected - np.outer(mean, projected.sum(0))).Q
    projected = matrix @ basis - mean @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    return (projected @ eigenvectors / eigenvalues.clip(min=1e-6) ** 0.25)[:, ::-1].copy()
