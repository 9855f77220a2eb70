"""Vectorized operations on ragged arrays.

A ragged array is a flat array plus `bounds`: segment i is `values[bounds[i] : bounds[i + 1]]`.
A text is stored as `forms`, its distinct whitespace-delimited strings, and `chunks`, a sequence of indices into them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLOCK_SIZE = 2**18


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    """A boolean mask of the `strings` that contain a match of `pattern`, in RE2 syntax."""
    return pc.match_substring_regex(strings, pattern).to_numpy(zero_copy_only=False)


def compute_bounds(lengths: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


def sum_segments(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Sum each segment. The segments cover `values` and may be empty."""
    sums = np.zeros(len(bounds) - 1, np.int32)
    is_nonempty = np.diff(bounds) > 0
    sums[is_nonempty] = np.add.reduceat(values, bounds[:-1][is_nonempty], dtype=np.int32)
    return sums


def blank_unused_forms(forms: pa.Array, chunks: np.ndarray) -> pa.Array:
    is_used = np.zeros(len(forms), bool)
    is_used[chunks] = True
    return pc.if_else(is_used, forms, "")


def expand_chunks(form_values: pa.Array, chunks: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace each chunk with its form's list in `form_values`. Returns the values and the new sentence bounds."""
    offsets, values = form_values.offsets.to_numpy(), form_values.values.to_numpy()
    spans = np.column_stack([offsets[:-1], np.diff(offsets)]).astype(np.int32)  # Interleaved for cache locality.
    expanded = np.empty(spans[:, 1][chunks].sum(), np.int32)
    new_bounds, total = np.zeros(len(bounds), np.int64), 0
    for start in range(0, len(chunks), _BLOCK_SIZE):
        sources, lengths = spans.take(chunks[start : start + _BLOCK_SIZE], axis=0).T
        targets = compute_bounds(lengths)
        first, end = np.searchsorted(bounds, [start, start + _BLOCK_SIZE], side="right")
        new_bounds[first:end] = targets[bounds[first:end] - start] + total
        indices = np.repeat(sources - targets[:-1], lengths) + np.arange(targets[-1])
        expanded[total : total + targets[-1]] = values[indices]
        total += targets[-1]
    return expanded, new_bounds
