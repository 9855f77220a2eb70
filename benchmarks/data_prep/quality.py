"""Check the prepared corpora for noise and leakage. The overlap detection is independent of the product's."""

import itertools
import re
import tarfile
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from lxml import etree
from tokenizers import Tokenizer

from benchmarks.harness.corpora import get_corpus_path, get_treebank_path
from benchmarks.harness.measurement import open_temporary_directory
from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.loading import read_sentences
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.errors import SkippedFile
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.treebanks.loading import load_treebank

NGRAM_WORDS = 8


@cache
def fold_text(text: str) -> str:
    """Return only the letters of `text`, in lowercase and without diacritics."""
    characters = unicodedata.normalize("NFD", text).casefold()
    return "".join(character for character in characters if unicodedata.category(character) == "Ll")


def iterate_ngrams(text: str) -> Iterator[tuple[str, ...]]:
    words = list(filter(None, map(fold_text, text.split())))
    return zip(*(words[offset:] for offset in range(NGRAM_WORDS)), strict=False)


def decode_segments(tokenizer: Tokenizer, shard: Shard, bounds: np.ndarray) -> Iterator[str]:
    for start, end in itertools.pairwise(bounds.tolist()):
        yield tokenizer.decode(shard.tokens[start:end].tolist())


def check_noise(corpus_name: str) -> None:
    skipped_files: list[SkippedFile] = []
    word_count = noise_count = 0
    for sentences in read_sentences(DataConfig(corpus=[str(get_corpus_path(corpus_name))]), skipped_files):
        text = " ".join(sentences)
        word_count += len(text.split())
        noise_count += len(re.findall(r"[A-Za-z0-9]\S*", text))
    print(f"{corpus_name}: {noise_count:,} of {word_count:,} words contain Latin letters or digits. Skipped files:")
    for skipped in skipped_files:
        print(f"  {Path(skipped.file).name}: {skipped.reason}")


def check_validation_leakage(*corpus_names: str) -> None:
    inputs = DataInputs.from_config(DataConfig(corpus=[str(get_corpus_path(name)) for name in corpus_names]))
    with open_temporary_directory() as directory:
        data = prepare_data(inputs, directory)
        tokenizer = Tokenizer.from_file(str(data.tokenizer_path))
        train, validation = Shard.from_file(data.train_path), Shard.from_file(data.validation_path)
        sentences = decode_segments(tokenizer, validation, validation.sentence_bounds)
        ngrams_by_sentence = [set(iterate_ngrams(sentence)) for sentence in sentences]
        validation_ngrams = set().union(*ngrams_by_sentence)
        passages = decode_segments(tokenizer, train, train.passage_bounds)
        shared_ngrams = validation_ngrams.intersection(itertools.chain.from_iterable(map(iterate_ngrams, passages)))
    leaked_count = sum(bool(ngrams & shared_ngrams) for ngrams in ngrams_by_sentence)
    print(
        f"{' and '.join(corpus_names)}: {leaked_count} of {len(ngrams_by_sentence):,} validation sentences "
        f"share {NGRAM_WORDS} consecutive words with the training split"
    )


def check_treebank_leakage() -> None:
    """Count the UD Perseus test sentences in Gorman's treebanks, before and after `load_treebank` filters them."""
    gorman_path = get_treebank_path("extra/gorman.tar.xz")
    treebank = load_treebank([str(get_treebank_path("grc_perseus")), str(gorman_path)], "grc")
    assert treebank
    with tarfile.open(gorman_path) as archive:
        trees = [etree.parse(archive.extractfile(member)) for member in archive if member.name.endswith(".xml")]
    unfiltered = {
        fold_text("".join(word.get("form") for word in sentence.iter("word") if not word.get("artificial")))
        for tree in trees
        for sentence in tree.iter("sentence")
    }
    filtered = {fold_text("".join(sentence.words)) for sentence in treebank.train[treebank.counts[0].train :]}
    test = [fold_text("".join(sentence.words)) for sentence in treebank.test]
    print(
        f"Of {len(test):,} Perseus test sentences, {sum(sentence in unfiltered for sentence in test):,} occur in "
        f"Gorman, and {sum(sentence in filtered for sentence in test):,} in the sentences added to the training split"
    )


def main() -> None:
    check_noise("perseus-greek")
    check_noise("first1k-greek")
    check_validation_leakage("perseus-greek", "tesserae-greek")
    check_treebank_leakage()


if __name__ == "__main__":
    main()
