"""Stores token ids as one Arrow row per sentence, and packs them into training sequences."""

from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.text.arrays import expand_chunks


def write_shard(path: Path, corpus: Corpus, form_tokens: pa.LargeListArray, sentence_mask: np.ndarray) -> int:
    """Write the sentences in `sentence_mask`, given each form's token ids. Returns the token count."""
    tokens, bounds = expand_chunks(form_tokens, *corpus.select_sentences(sentence_mask))
    sentences = pa.LargeListArray.from_arrays(bounds, tokens)
    indices = np.flatnonzero(sentence_mask)
    # A dropped sentence ends a passage, as a gap does.
    starts_passage = (np.diff(indices, prepend=-2) > 1) | corpus.follows_gap[indices]
    write_sentences(path, sentences, starts_passage)
    return len(tokens)


def write_sentences(path: Path, sentences: pa.LargeListArray, starts_passage: np.ndarray) -> None:
    batch = pa.record_batch({"tokens": sentences, "starts_passage": starts_passage})
    with pa.ipc.new_file(path, batch.schema) as writer:
        writer.write_batch(batch)


@dataclass(frozen=True)
class Shard:
    tokens: np.ndarray
    sentence_bounds: np.ndarray
    passage_bounds: np.ndarray

    @classmethod
    def from_file(cls, path: Path) -> "Shard":
        """Memory-map `path`; the tokens are not copied."""
        batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        tokens, bounds = batch["tokens"].values.to_numpy(), batch["tokens"].offsets.to_numpy()
        starts_passage = batch["starts_passage"].to_numpy(zero_copy_only=False)
        return cls(tokens, bounds, bounds[np.append(starts_passage, True)])

    @property
    def sentence_count(self) -> int:
        return len(self.sentence_bounds) - 1

    def pack_sequences(self, capacity: int, sentences: slice = slice(None)) -> np.ndarray:
        """The bounds of sequences of at most `capacity` tokens: whole sentences from one passage (DOC-SENTENCES).

        Only a sentence longer than `capacity` is split.
        """
        sentence_bounds = self.sentence_bounds.data
        first_token, end_token = (sentence_bounds[index] for index in sentences.indices(self.sentence_count)[:2])
        inside = slice(*self.passage_bounds.searchsorted([first_token + 1, end_token]))
        bounds = [first_token]
        for passage_end in [*self.passage_bounds[inside].tolist(), end_token]:
            while (start := bounds[-1]) < passage_end:
                limit = min(start + capacity, passage_end)
                last = bisect_right(sentence_bounds, limit) - 1
                end = sentence_bounds[last]
                must_split = end < limit and sentence_bounds[last + 1] - end > capacity
                bounds.append(limit if must_split else end)
        return np.array(bounds)
