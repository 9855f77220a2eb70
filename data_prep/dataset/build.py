"""Data preparation: builds a cached directory with a tokenizer and shards from the user's files."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer
from tokenizers.normalizers import Normalizer

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.corpus import Corpus
from stichos.data_prep.corpus.loading import merge_batches, read_batches
from stichos.data_prep.corpus.splitting import CorpusSplit, SentenceAssignment, split_corpus
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import MANIFEST_FILE, Manifest, PreparedData
from stichos.data_prep.dataset.statistics import compute_statistics
from stichos.data_prep.errors import InputError, SkippedFile, SkipReason
from stichos.data_prep.parallel import WorkerPoolFactory, open_process_pool
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.storage.paths import Location, write_json, write_text
from stichos.data_prep.text.arrays import blank_unused_forms
from stichos.data_prep.text.normalization import build_normalizer, normalize_forms
from stichos.data_prep.tokenization.shards import write_shard
from stichos.data_prep.tokenization.tokenizer import encode_forms, train_tokenizer

MIN_TRAINING_WORDS = 100
# Collections contain about as many translations as originals. A much higher ratio means data.language is wrong.
_MAX_FOREIGN_FILES_PER_DOCUMENT = 20

logger = logging.getLogger("stichos")


def prepare_data(inputs: DataInputs, cache: Location, open_pool: WorkerPoolFactory = open_process_pool) -> PreparedData:
    """Build the dataset, or find it in `cache`. The treebank's dev and test sentences are excluded from it."""
    data = PreparedData(cache / inputs.compute_fingerprint())
    if not data.is_complete:
        with data.acquire_build_lock():
            if not data.is_complete:
                _build_dataset(data, inputs, open_pool)
                return data
    logger.info("Data: found in %s", data.directory)
    return data


def _build_dataset(data: PreparedData, inputs: DataInputs, open_pool: WorkerPoolFactory) -> None:
    config = inputs.config
    logger.info("Data: reading the corpus")
    corpus, skipped_by_source = load_corpus(inputs, open_pool)
    logger.info("Data: looking for repeats in %s words", f"{corpus.sentence_word_counts.sum():,}")
    normalizer = build_normalizer(config.language, lowercase=config.lowercase, strip_accents=config.strip_accents)
    with ThreadPoolExecutor(1) as executor:
        normalized_forms = executor.submit(normalize_forms, corpus.forms, normalizer, config.language)
        split = split_corpus(corpus, inputs.held_out, config)
    corpus = replace(corpus, forms=normalized_forms.result())
    _check_training_size(corpus, split, config.author)
    logger.info("Data: %swriting the shards", "" if inputs.tokenizer_json else "training the tokenizer and ")
    with data.stage_files() as directory:
        staged = PreparedData(directory)
        tokenizer, form_tokens = _build_tokenizer(corpus, split, normalizer, inputs)
        write_text(staged.tokenizer_path, tokenizer.to_str())
        manifest = Manifest(
            fingerprint=data.directory.name,
            language=config.language,
            vocab_size=tokenizer.get_vocab_size(),
            works=len(set(split.document_works)),
            train_words=_count_words(corpus, split, SentenceAssignment.TRAIN),
            validation_words=_count_words(corpus, split, SentenceAssignment.VALIDATION),
            words_dropped_for_tagger=_count_words(corpus, split, SentenceAssignment.REPEATS_TAGGER_TEXT),
            words_dropped_for_validation=_count_words(corpus, split, SentenceAssignment.REPEATS_VALIDATION),
            validation_works=sorted(PurePath(work).name for work in split.validation_works),
            **_write_shards(staged, corpus, split, form_tokens, config),
        )
        write_json(directory / MANIFEST_FILE, manifest.to_dict())
        token_counts = corpus.sum_by_sentence(pc.list_value_length(form_tokens).to_numpy().astype("int32"))
        write_json(staged.statistics_path, compute_statistics(corpus, split, token_counts, skipped_by_source).to_dict())


def load_corpus(inputs: DataInputs, open_pool: WorkerPoolFactory) -> tuple[Corpus, list[list[SkippedFile]]]:
    config = inputs.config
    options = ReaderOptions(config.language, config.encoding, encoding_hint="Save it as UTF-8, or set data.encoding.")
    skipped_by_source: list[list[SkippedFile]] = [[] for _ in inputs.sources]
    batches = read_batches(inputs.sources, options, open_pool, skipped_by_source, "data.corpus")
    corpus = merge_batches(batches, "data.corpus")
    foreign = [file for files in skipped_by_source for file in files if file.reason == SkipReason.OTHER_LANGUAGE]
    if len(foreign) > _MAX_FOREIGN_FILES_PER_DOCUMENT * len(corpus.documents):
        raise InputError(f"nearly all of data.corpus is in another language: {foreign[0].message}")
    return corpus, skipped_by_source


def _count_words(corpus: Corpus, split: CorpusSplit, assignment: SentenceAssignment) -> int:
    return int(corpus.sentence_word_counts[split.assignments == assignment].sum())


def _check_training_size(corpus: Corpus, split: CorpusSplit, patterns: list[str]) -> None:
    if (word_count := _count_words(corpus, split, SentenceAssignment.TRAIN)) < MIN_TRAINING_WORDS:
        raise InputError(
            f"data.corpus has {corpus.sentence_word_counts.sum():,} words. Without duplicates, the validation text, "
            f"the tagger's dev and test text and their repeats, {word_count} are left to train on. Add more text."
        )
    if not (split.is_by_author & (split.assignments == SentenceAssignment.TRAIN)).any():
        raise InputError(f"data.author={patterns} matches 0 training sentences after splitting. Add files.")


def _build_tokenizer(
    corpus: Corpus, split: CorpusSplit, normalizer: Normalizer, inputs: DataInputs
) -> tuple[Tokenizer, pa.LargeListArray]:
    """Train or load the tokenizer. Also returns the token ids of each form."""
    forms = blank_unused_forms(corpus.forms, corpus.get_chunks(split.assignments <= SentenceAssignment.VALIDATION))
    if inputs.tokenizer_json:
        tokenizer = Tokenizer.from_str(inputs.tokenizer_json)
        return tokenizer, encode_forms(tokenizer, forms)
    tokenizer = train_tokenizer(forms, corpus.get_chunks(split.assignments == SentenceAssignment.TRAIN), inputs.config)
    form_tokens = encode_forms(tokenizer, forms)
    tokenizer.normalizer = normalizer
    return tokenizer, form_tokens


def _write_shards(
    data: PreparedData, corpus: Corpus, split: CorpusSplit, form_tokens: pa.LargeListArray, config: DataConfig
) -> dict[str, int]:
    """Returns the token count of each shard, keyed by its field in Manifest."""
    is_train = split.assignments == SentenceAssignment.TRAIN
    is_validation = split.assignments == SentenceAssignment.VALIDATION
    counts = {"validation_tokens": write_shard(data.validation_path, corpus, form_tokens, is_validation)}
    if not counts["validation_tokens"]:
        raise InputError(f"data.validation_share={config.validation_share} leaves no words to validate on. Raise it.")
    counts["train_tokens"] = write_shard(data.train_path, corpus, form_tokens, is_train)
    if config.author:
        counts["author_tokens"] = write_shard(data.author_path, corpus, form_tokens, is_train & split.is_by_author)
    return counts
