"""Counts the kept and dropped words of each source, and formats the counts as tables."""

import itertools
from collections import Counter
from typing import Any, Self

import numpy as np
from pydantic import Field

from stichos.data_prep.config import StoredModel
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.splitting import CorpusSplit, SentenceAssignment
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.errors import SkippedFile, SkipReason
from stichos.data_prep.storage.paths import Location, read_json
from stichos.data_prep.text.tables import format_table
from stichos.data_prep.treebanks.loading import Treebank, TreebankCounts

_KEPT_COLUMNS = ("files", "works", "sentences", "words", "tokens")
_DROP_REASON_HEADINGS = {
    "noise": "Numbers, foreign",
    "duplicate": "Duplicates",
    "repeats_tagger_text": "In dev or test",
    "repeats_validation": "In validation",
    "authors_test": "Author's test",
}
_MAX_LISTED_SOURCES = 19


class SourceCounts(StoredModel):
    """The counts of one `data.corpus` entry, or their total."""

    name: str | None = None
    files: int
    works: int
    sentences: int
    words: int
    tokens: int
    dropped_words: dict[str, int]
    skipped_file_counts: dict[str, int] = Field(alias="left_out_files")


class CorpusStatistics(StoredModel):
    """The content of corpus.json. The data cache's copy omits what `read_statistics` adds."""

    fingerprint: str | None = None
    sources: list[SourceCounts]
    total: SourceCounts
    treebanks: list[TreebankCounts] | None = None
    skipped_files: list[SkippedFile] = Field(alias="left_out")

    @classmethod
    def from_file(cls, path: Location) -> Self:
        return cls.model_validate(read_json(path))


def compute_statistics(
    corpus: Corpus, split: CorpusSplit, sentence_token_counts: np.ndarray, skipped_by_source: list[list[SkippedFile]]
) -> CorpusStatistics:
    is_kept = split.assignments <= SentenceAssignment.VALIDATION
    sentences, words, tokens = (
        corpus.sum_by_document(is_kept * counts) for counts in (1, corpus.sentence_word_counts, sentence_token_counts)
    )
    dropped = {"noise": np.array([document.noise_word_count for document in corpus.documents])} | {
        reason.name.lower(): corpus.sum_by_document((split.assignments == reason) * corpus.sentence_word_counts)
        for reason in SentenceAssignment
        if reason > SentenceAssignment.VALIDATION
    }

    def count_documents(indices: list[int], skipped_files: list[SkippedFile], file_count: int) -> SourceCounts:
        return SourceCounts(
            files=file_count,
            works=len({split.document_works[index] for index in indices}),
            sentences=int(sentences[indices].sum()),
            words=int(words[indices].sum()),
            tokens=int(tokens[indices].sum()),
            dropped_words={reason: int(counts[indices].sum()) for reason, counts in dropped.items()},
            skipped_file_counts=Counter(file.reason.value for file in skipped_files),
        )

    indices_by_source: list[list[int]] = [[] for _ in skipped_by_source]
    for index, document in enumerate(corpus.documents):
        indices_by_source[document.source_index].append(index)
    sources = [
        count_documents(indices, skipped_files, len({corpus.documents[index].path for index in indices}))
        for indices, skipped_files in zip(indices_by_source, skipped_by_source, strict=True)
    ]
    all_skipped = list(itertools.chain(*skipped_by_source))
    total = count_documents(list(range(len(corpus.documents))), all_skipped, sum(source.files for source in sources))
    return CorpusStatistics(sources=sources, total=total, skipped_files=all_skipped)


def read_statistics(data: PreparedData, inputs: DataInputs) -> CorpusStatistics:
    """Add to the cached counts what the fingerprint does not cover: source names, unsupported files and treebanks."""
    statistics = CorpusStatistics.from_file(data.statistics_path)
    total_skipped: Counter[str] = Counter()
    for source, counts in zip(inputs.sources, statistics.sources, strict=True):
        unsupported = Counter({SkipReason.OTHER_FORMAT.value: len(source.unsupported_paths)})
        counts.name, counts.skipped_file_counts = source.name, dict(Counter(counts.skipped_file_counts) + unsupported)
        total_skipped.update(counts.skipped_file_counts)
        statistics.skipped_files += source.unsupported_files
    statistics.total.skipped_file_counts = dict(total_skipped)
    treebank = inputs.treebank or Treebank([], [], [])
    statistics.skipped_files += treebank.skipped_files
    statistics.fingerprint, statistics.treebanks = data.manifest.fingerprint, treebank.counts
    return statistics


def format_statistics(statistics: CorpusStatistics) -> str:
    return "\n\n".join(
        format_table([header, *([name, *(f"{count:,}" for count in counts)] for name, *counts in rows)])
        for header, rows in build_statistics_tables(statistics)
    )


def build_statistics_tables(statistics: CorpusStatistics) -> list[tuple[list[str], list[list[Any]]]]:
    """Returns (header, rows) pairs. Each row is a name followed by counts."""
    total = statistics.total.model_copy(update={"name": "Total"})
    rows = statistics.sources if len(statistics.sources) <= _MAX_LISTED_SOURCES else []
    if len(rows) != 1:
        rows = [*rows, total]
    cells = [[row.name, *(getattr(row, column) for column in _KEPT_COLUMNS)] for row in rows]
    tables = [(["Source", *map(str.title, _KEPT_COLUMNS)], cells)]

    # The "authors_test" column applies only if `data.author` is set.
    reasons = [key for key in _DROP_REASON_HEADINGS if key != "authors_test" or total.dropped_words.get(key)]
    cells = [[row.name, *(row.dropped_words[reason] for reason in reasons)] for row in rows]
    tables.append((["Words dropped", *(_DROP_REASON_HEADINGS[reason] for reason in reasons)], cells))
    if reasons := list(total.skipped_file_counts):
        cells = [[row.name, *(row.skipped_file_counts.get(reason, 0) for reason in reasons)] for row in rows]
        tables.append((["Files left out", *map(str.capitalize, reasons)], cells))
    if statistics.treebanks:
        cells = [[row.name, row.train, row.dev, row.test, *row.dropped.values()] for row in statistics.treebanks]
        tables.append((["Treebank sentences", "Train", "Dev", "Test", "Untagged", "In dev or test"], cells))
    return tables
