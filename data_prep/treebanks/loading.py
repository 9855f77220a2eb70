"""Loads the tagger's data: train, dev and test sets from one treebank, and extra training data from others."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stichos.data_prep.config import NEW_TESTAMENT, Label, Language, StoredModel
from stichos.data_prep.corpus.overlap import HeldOutText
from stichos.data_prep.corpus.splitting import select_held_out_works
from stichos.data_prep.errors import InputError, NotCorpusTextError, SkippedFile, SkipReason, make_no_usable_text_error
from stichos.data_prep.readers import sblgnt
from stichos.data_prep.readers.conllu import ConlluSentence, parse_conllu
from stichos.data_prep.readers.dispatch import TREEBANK_SUFFIXES, read_documents, skip_file_or_raise
from stichos.data_prep.readers.document import Document, ReaderOptions, TaggedSentence
from stichos.data_prep.readers.sources import resolve_source
from stichos.data_prep.storage import files
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.folding import fold_texts, index_sentences
from stichos.data_prep.text.segmentation import find_missing_script
from stichos.data_prep.treebanks.labels import check_column, get_column
from stichos.data_prep.versions import PREPROCESSING_VERSION

_SCRIPT_CHECK_SENTENCES = 200
_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|dev|test)(?![a-z])")
_HELD_OUT_FRACTION = 0.1
# Sufficient for a stable score. More would only slow each epoch's evaluation.
_MAX_HELD_OUT_WORDS = 30_000

_Sentences = list[TaggedSentence]


class TreebankCounts(StoredModel):
    """The sentence counts of one `data.treebank` entry, as stored in corpus.json."""

    name: str
    train: int
    dev: int
    test: int
    dropped: dict[str, int]


@dataclass(frozen=True)
class Treebank:
    train: list[TaggedSentence]
    dev: list[TaggedSentence]
    test: list[TaggedSentence]
    counts: list[TreebankCounts] = field(default_factory=list)
    skipped_files: list[SkippedFile] = field(default_factory=list)


class _Splits(NamedTuple):
    train: list[TaggedSentence]
    dev: list[TaggedSentence]
    test: list[TaggedSentence]
    is_published: bool


def load_treebank(
    entries: list[str], language: Language, label: Label = "upos", preprocessing_version: int = PREPROCESSING_VERSION
) -> Treebank | None:
    """The first of `entries` provides the dev and test sets. Training sentences that repeat them are dropped."""
    treebank = Treebank([], [], [])
    for entry in entries:
        is_first = not treebank.counts
        splits, untagged_count = _read_entry(entry, language, treebank.skipped_files, is_first)
        check_column(splits.train + splits.dev + splits.test, label, entry)
        treebank.dev.extend(splits.dev)
        treebank.test.extend(splits.test)
        # A published split is left unchanged, so that scores are comparable with published ones.
        held_out = HeldOutText(treebank.dev + treebank.test, preprocessing_version)
        train = splits.train if splits.is_published else _drop_held_out_repeats(splits.train, held_out)
        if not is_first and train and not _collect_tags(train, label) & _collect_tags(treebank.train, label):
            raise InputError(f"{entry} has other tags than {entries[0]}. Pass treebanks with the same tag set.")
        treebank.train.extend(train)
        if not treebank.train:
            raise InputError(f"{entry} has 0 training sentences outside the dev and test text. Add more sentences.")
        dropped = {"untagged": untagged_count, "repeats_tagger_text": len(splits.train) - len(train)}
        sizes = {"train": len(train), "dev": len(splits.dev), "test": len(splits.test)}
        treebank.counts.append(TreebankCounts(name=Path(entry).name, dropped=dropped, **sizes))
    return treebank if entries else None


def read_conllu(path: Path) -> list[ConlluSentence]:
    """Every word in `path` must have a UPOS tag."""
    if files.is_archive(path):
        raise InputError(f"{path} is an archive. Extract it and pass one CoNLL-U file.")
    return list(parse_conllu(files.decode_text(files.read_file(path), path).split("\n"), path, with_tags=True))


def _read_entry(entry: str, language: Language, skipped: list[SkippedFile], is_first: bool) -> tuple[_Splits, int]:
    """Returns the splits of `entry`, and the number of sentences dropped because a word has no tag."""
    if entry == NEW_TESTAMENT:
        train, dev, test = sblgnt.read_splits().values()
        return _Splits(train, dev, test, True) if is_first else _Splits(train, [], [], False), 0
    documents = _read_documents(entry, language, skipped)
    has_splits = any(_get_split_name(document.path) for document in documents)
    unused = {document.path for document in documents if _is_unused(document.path, is_first, has_splits)}
    for path in sorted(unused):
        skipped.append(SkippedFile(str(path), SkipReason.NOT_FOR_TRAINING, f"{path} is not a train file."))
    documents = [document for document in documents if document.path not in unused]
    tagged = _list_tagged_sentences(documents)
    untagged_count = sum(len(document.tagged_sentences) for document in documents) - len(tagged)
    return _split_treebank(entry, documents) if is_first else _Splits(tagged, [], [], False), untagged_count


def _is_unused(path: Path, is_first: bool, has_splits: bool) -> bool:
    """Skip later treebanks' dev and test files, to keep them usable for scoring, and a published split's XML source."""
    if name := _get_split_name(path):
        return not is_first and name != "train"
    return has_splits and files.get_format_suffix(path) != ".conllu" and is_first


def _read_documents(entry: str, language: Language, skipped_files: list[SkippedFile]) -> list[Document]:
    documents, entry_skipped_files, options = [], [], ReaderOptions(language, with_tags=True)
    for file in resolve_source(entry, TREEBANK_SUFFIXES).read_files():
        if isinstance(file, InputFile):
            try:
                documents += [_check_document(document, language) for document in read_documents(file, options)]
                continue
            except InputError as error:
                file = skip_file_or_raise(file, error)
        # Skipping one file of a published split would silently make the scores incomparable.
        path = Path(file.file)
        is_split_file = files.get_format_suffix(path) == ".conllu" and _get_split_name(path)
        if is_split_file and file.reason == SkipReason.UNREADABLE:
            raise InputError(file.message)
        entry_skipped_files.append(file)
    if not documents:
        empty_entry = SkippedFile(entry, SkipReason.METADATA, f"{entry} is empty. Check the path.")
        raise make_no_usable_text_error("data.treebank", entry_skipped_files or [empty_entry])
    skipped_files += entry_skipped_files
    return sorted(documents, key=lambda document: document.path)


def _check_document(document: Document, language: Language) -> Document:
    if not document.tagged_sentences:
        message = f"{document.path} has no tagged words. Pass CoNLL-U, Perseus or Diorisis files."
        raise NotCorpusTextError(SkipReason.METADATA, message)
    words = (word for sentence in document.tagged_sentences[:_SCRIPT_CHECK_SENTENCES] for word in sentence.words)
    if script := find_missing_script(words, language):
        message = f"data.language is {language}, but {document.path} is not in {script} letters. Set the two to match."
        raise NotCorpusTextError(SkipReason.OTHER_LANGUAGE, message)
    return document


def _drop_held_out_repeats(sentences: list[TaggedSentence], held_out: HeldOutText) -> list[TaggedSentence]:
    word_lists = [sentence.words for sentence in sentences]
    text, segmentations = fold_texts([index_sentences(word_lists), index_sentences(held_out.list_segmentations())])
    return list(itertools.compress(sentences, ~held_out.find_repeats(text, segmentations)))


def _collect_tags(sentences: list[TaggedSentence], label: Label) -> set[str]:
    return {tag for sentence in sentences for tag in get_column(sentence, label)} - {"_"}


def _get_split_name(path: Path) -> str:
    names = _SPLIT_IN_NAME.findall(files.strip_compression_suffix(path).stem.lower())
    return names[-1] if names else ""


def _list_tagged_sentences(documents: list[Document]) -> list[TaggedSentence]:
    return [sentence for document in documents for sentence in document.tagged_sentences if all(sentence.tags)]


def _split_treebank(entry: str, documents: list[Document]) -> _Splits:
    unnamed = [document for document in documents if not _get_split_name(document.path)]
    if len(unnamed) == len(documents):
        return _split_by_work(entry, documents)
    if unnamed:
        raise InputError(f"{unnamed[0].path}: its split is unknown. Put train, dev or test in the file's name.")
    splits: dict[str, _Sentences] = {"train": [], "dev": [], "test": []}
    for document in documents:
        splits[_get_split_name(document.path)] += _list_tagged_sentences([document])
    for name in ("train", "test"):
        if not splits[name]:
            raise InputError(f"{entry} has no {name} file. Add one, named like my-{name}.conllu.")
    if not splits["dev"]:
        splits["train"], splits["dev"] = _split_off_tail(entry, splits["train"], _HELD_OUT_FRACTION)
    return _Splits(splits["train"], splits["dev"], splits["test"], is_published=True)


def _split_by_work(entry: str, documents: list[Document]) -> _Splits:
    """If there are too few works, the last sentences are held out instead."""
    train, splits = _list_tagged_sentences(documents), {}
    fraction = min(_HELD_OUT_FRACTION, _MAX_HELD_OUT_WORDS / max(1, _count_words(train)))
    for name in ("test", "dev"):
        sizes = [_count_words(_list_tagged_sentences([document])) for document in documents]
        if selected := select_held_out_works((document.work for document in documents), sizes, fraction):
            splits[name] = _list_tagged_sentences([document for document in documents if document.work in selected])
            documents = [document for document in documents if document.work not in selected]
            train = _list_tagged_sentences(documents)
        else:
            train, splits[name] = _split_off_tail(entry, train, fraction)
            documents = []
    return _Splits(train, splits["dev"], splits["test"], is_published=False)


def _split_off_tail(entry: str, sentences: _Sentences, fraction: float) -> tuple[_Sentences, _Sentences]:
    if len(sentences) < 2:
        raise InputError(f"{entry} has {len(sentences)} fully tagged sentences, too few to split. Add more.")
    kept_count = len(sentences) - max(1, round(len(sentences) * fraction))
    return sentences[:kept_count], sentences[kept_count:]


def _count_words(sentences: list[TaggedSentence]) -> int:
    return sum(len(sentence.words) for sentence in sentences)
