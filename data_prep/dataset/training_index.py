"""An index of a model's training text: word counts, n-gram hashes and a concordance.

A model directory may be published, so it contains only the word counts, in alphabetical order. The concordance and
the n-gram hashes, from which the text could be reconstructed, are stored in its parent directory.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from stichos.data_prep.config import Language
from stichos.data_prep.corpus.concordance import Concordance, to_canonical_forms
from stichos.data_prep.corpus.overlap import NGRAM_WORDS, HeldOutText, find_quoted_sentences
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.storage.paths import Location, write_bytes
from stichos.data_prep.text.arrays import compute_bounds
from stichos.data_prep.text.folding import fold_forms, fold_texts, fold_word, hash_ngrams, hash_words, index_sentences
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.vocabulary import SubwordVocabulary, decode_tokens
from stichos.data_prep.versions import check_format_version

FORMAT_VERSION = 1
WORDS_FILE, NGRAMS_FILE, CONCORDANCE_FILE = "training-words.parquet", "training-runs.parquet", "concordance.parquet"
SORTED_METADATA = {"order": "alphabetical"}

_HASHED_NGRAM_WORDS = 5
_HASH_BITS = 30
_SENTENCES_PER_BATCH = 50_000
_INCOMPLETE_KEY = "starts_from_unknown_text"


@dataclass(frozen=True)
class TrainingIndex:
    model_directory: Location

    @property
    def has_word_counts(self) -> bool:
        return (self.model_directory / WORDS_FILE).is_file()

    @property
    def has_ngram_hashes(self) -> bool:
        """False if the model was moved out of its search directory."""
        return self.find_ngrams_file() is not None

    @property
    def is_complete(self) -> bool:
        """False if training started from a model that has no index."""
        return _INCOMPLETE_KEY.encode() not in _read_footer(self._ngrams_file).metadata

    @property
    def _search_directory(self) -> Location:
        """`model_directory` may be `.` or a symbolic link."""
        model = self.model_directory
        if isinstance(model, Path) and self.has_word_counts and not (model.parent / CONCORDANCE_FILE).is_file():
            return model.resolve().parent
        return model.parent

    def find_ngrams_file(self) -> Location | None:
        # The data cache's copy of a model, and an export of 0.8.0, have the file inside the model directory.
        if (internal_file := self.model_directory / NGRAMS_FILE).is_file() and _read_footer(internal_file).num_rows:
            return internal_file
        sibling_file = self._search_directory / NGRAMS_FILE
        if self.has_word_counts and sibling_file.is_file():
            footers = map(_read_footer, (sibling_file, self.model_directory / WORDS_FILE))
            fingerprints = {footer.metadata[b"fingerprint"] for footer in footers}
            return sibling_file if len(fingerprints) == 1 else None
        return None

    def write_index(self, data: PreparedData, start_from: Location | None = None) -> None:
        """Index the training shard of `data` and the text that `start_from` saw. An existing index is kept."""
        if self.has_ngram_hashes:
            return
        text, metadata = _decode_training_text(data).sort_forms(), {"fingerprint": data.manifest.fingerprint}
        hashes, parent_index = _hash_distinct_ngrams(text), TrainingIndex(start_from) if start_from else None
        if parent_index and parent_index.has_ngram_hashes:
            hashes = np.union1d(hashes, parent_index._ngram_hashes)
        is_complete = not parent_index or (parent_index.has_ngram_hashes and parent_index.is_complete)
        ngram_metadata = metadata if is_complete else metadata | {_INCOMPLETE_KEY: "true"}
        path = self.model_directory.parent / NGRAMS_FILE
        write_table(path, ngram_metadata, {"hash": hashes}, column_encoding="DELTA_BINARY_PACKED")
        self.write_concordance(text, metadata)
        self.write_word_counts(text.forms, text.counts, metadata)

    def write_concordance(self, text: Concordance, metadata: dict[str, str]) -> None:
        sentences = pa.LargeListArray.from_arrays(text.bounds, text.words)
        write_table(self.model_directory.parent / CONCORDANCE_FILE, metadata | SORTED_METADATA, {"words": sentences})

    def write_word_counts(self, forms: pa.Array, counts: np.ndarray, metadata: dict[str, str]) -> None:
        """Sorted alphabetically, since first-occurrence order would reveal the start of the text."""
        table = pa.table({"word": forms, "count": counts}).sort_by("word")
        columns = {name: table[name] for name in table.column_names}
        write_table(self.model_directory / WORDS_FILE, metadata | SORTED_METADATA, columns)

    @cached_property
    def word_counts(self) -> pa.Table:
        """The columns are `word` and `count`."""
        return read_table(self.model_directory / WORDS_FILE)

    def read_concordance(self) -> Concordance | None:
        """None if the model was moved out of its search directory."""
        file = self._search_directory / CONCORDANCE_FILE
        if not (self.has_word_counts and file.is_file()):
            return None
        if (table := read_table(file)).schema.metadata != self.word_counts.schema.metadata:
            return None
        sentences = table["words"].combine_chunks()
        bounds = compute_bounds(pc.list_value_length(sentences).to_numpy())
        return Concordance(self.word_counts["word"].combine_chunks(), sentences.values.to_numpy(), bounds)

    def contains_words(self, words: Sequence[str]) -> bool:
        """Whether the text contains NGRAM_WORDS consecutive `words`, or all of five `words`, in any spelling."""
        hashes = _hash_word_ngrams(hash_words([fold_word(word) for word in words]))
        if not len(hashes):
            return False
        known = self._ngram_hashes
        is_known = known[known.searchsorted(hashes).clip(max=len(known) - 1)] == hashes
        return b"\1" * min(len(hashes), NGRAM_WORDS - _HASHED_NGRAM_WORDS + 1) in is_known.tobytes()

    def find_seen_sentences(self, sentences: Sequence[TaggedSentence], language: Language) -> np.ndarray:
        """A mask of the `sentences` that occur in the training text, regardless of word boundaries."""
        segmentations = HeldOutText(sentences).list_segmentations()
        is_seen = np.zeros(len(segmentations), bool)
        if text := self.read_concordance():
            corpus, sentences_text = fold_texts([(text.forms, text.words, text.bounds), index_sentences(segmentations)])
            is_seen = find_quoted_sentences(sentences_text, corpus)
        # The hashes have false positives, so they are used only for text that the concordance lacks.
        if not text or len(self._ngram_hashes) > len(_hash_distinct_ngrams(text)):
            word_lists = to_canonical_forms(list(map(" ".join, segmentations)), language)
            is_seen |= [self.contains_words(words) for words in word_lists]
        return is_seen.reshape(-1, len(sentences)).any(axis=0)

    @cached_property
    def _ngram_hashes(self) -> np.ndarray:
        return read_table(self._ngrams_file)["hash"].to_numpy()

    @cached_property
    def _ngrams_file(self) -> Location:
        file = self.find_ngrams_file()
        assert file
        return file


def _hash_word_ngrams(hashes: np.ndarray) -> np.ndarray:
    return (hash_ngrams(hashes, _HASHED_NGRAM_WORDS) >> np.uint64(64 - _HASH_BITS)).astype(np.int32)


def _hash_distinct_ngrams(text: Concordance) -> np.ndarray:
    """The result is sorted."""
    hashes = np.sort(_hash_word_ngrams(hash_words(fold_forms(text.forms).to_pylist())[text.words]))
    return hashes[np.diff(hashes, prepend=np.int32(-1)) > 0]


def _decode_training_text(data: PreparedData) -> Concordance:
    tokenizer, shard = Tokenizer.from_file(str(data.tokenizer_path)), Shard.from_file(data.train_path)
    spellings = SubwordVocabulary.from_tokenizer(tokenizer).spellings
    starts = pc.starts_with(spellings, " ").to_numpy(zero_copy_only=False)[shard.tokens]
    starts[shard.sentence_bounds[:-1][np.diff(shard.sentence_bounds) > 0]] = True
    lengths: list[np.ndarray] = []

    def iterate_word_bytes() -> Iterator[pa.Array]:
        for first in range(0, shard.sentence_count, _SENTENCES_PER_BATCH):
            bounds = shard.sentence_bounds[first : first + _SENTENCES_PER_BATCH + 1]
            tokens = shard.tokens[bounds[0] : bounds[-1]]
            offsets = np.append(np.flatnonzero(starts[bounds[0] : bounds[-1]]), len(tokens))
            lengths.append(np.diff(offsets.searchsorted(bounds - bounds[0])))
            buffers = [None, pa.py_buffer((offsets * tokens.itemsize).astype(np.int32)), pa.py_buffer(tokens)]
            yield pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)

    # Dictionary encoding lets each distinct word be decoded only once.
    encoded = pa.chunked_array(iterate_word_bytes()).dictionary_encode()
    distinct = [memoryview(word).cast("i").tolist() for word in encoded.chunks[-1].dictionary.to_pylist()]
    forms = pc.utf8_trim_whitespace(pa.array(decode_tokens(tokenizer, distinct)))
    chunks = np.concatenate([part.indices.to_numpy() for part in encoded.chunks])
    return Concordance.from_chunks(forms, chunks, compute_bounds(np.concatenate(lengths)), data.manifest.language)


def write_table(file: Location, metadata: dict[str, str], columns: dict[str, Any], **options: Any) -> None:
    sink, metadata = pa.BufferOutputStream(), {"format_version": str(FORMAT_VERSION)} | metadata
    pq.write_table(pa.table(columns, metadata=metadata), sink, compression="zstd", use_dictionary=False, **options)
    write_bytes(file, sink.getvalue().to_pybytes())


def read_table(file: Location) -> pa.Table:
    with _open_parquet(file) as parquet:
        return parquet.read()


def _read_footer(file: Location) -> pq.FileMetaData:
    with _open_parquet(file) as parquet:
        return parquet.metadata


@contextmanager
def _open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    """A local file is read on demand; a bucket object is downloaded in full."""
    try:
        with file.open("rb") if isinstance(file, Path) else pa.BufferReader(file.read_bytes()) as stream:
            parquet = pq.ParquetFile(stream)
            check_format_version(file, int((parquet.metadata.metadata or {})[b"format_version"]), FORMAT_VERSION)
            yield parquet
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{file} is missing or damaged. Copy it again.") from error
