"""A treebank's dev and test text is excluded from training, regardless of the corpus's word boundaries."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.overlap import HeldOutText
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers import conllu
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.text.folding import fold_texts, index_sentences
from stichos.data_prep.treebanks.loading import load_treebank
from tests.support.data import format_as_conllu, write_file


def make_sentences(count, seed, alphabet="abdfghklmnprst"):
    rng = random.Random(seed)
    return [
        ["".join(rng.choices(alphabet, k=rng.randint(3, 6))) for _ in range(rng.randint(1, 12))] for _ in range(count)
    ]


def find_repeats(corpus, sentences):
    held_out = HeldOutText(sentences)
    return held_out.find_repeats(
        *fold_texts([index_sentences(corpus), index_sentences(held_out.list_segmentations())])
    ).tolist()


def resegment_words(words, rng, space_probability):
    return "".join(letter + " " * (rng.random() < space_probability) for letter in "".join(words)).split()


@settings(max_examples=30)
@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.3, 1]), st.sampled_from(["abdfghklmnprst", "ⲁⲃⲅⲇⲉⲍⲏⲑⲓⲕⲗⲙ"]))
def test_find_repeats_matches_any_segmentation_without_false_positives(seed, space_probability, alphabet):
    rng, held_out = random.Random(seed), make_sentences(20, seed, alphabet)
    others = [words for words in make_sentences(20, seed + 1, alphabet) if len(words) > 1]
    corpus = [(resegment_words(words, rng, space_probability), True) for words in held_out]
    corpus += [([letter + "xx" for letter in words], False) for words in others]
    rng.shuffle(corpus)
    texts, expected = map(list, zip(*corpus, strict=True))
    assert find_repeats(texts, [TaggedSentence(words, []) for words in held_out]) == expected


def test_find_repeats_matches_across_block_boundary(monkeypatch):
    monkeypatch.setattr("stichos.data_prep.corpus.overlap._LETTER_BLOCK_SIZE", 16)
    words = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta"]
    for padding in range(1, 17):
        corpus = [["x" * padding + "".join(words[1:7]) + "x"], ["y" + "".join(words[1:6]) + "y"]]
        assert find_repeats(corpus, [TaggedSentence(words, [])]) == [True, False]


def test_find_repeats_matches_fused_and_expanded_multiword_token():
    rows = [("1", "il"), ("2", "parle"), ("3-4", "du"), ("3", "de"), ("4", "le"), ("5", "roi"), ("6", "mort")]
    lines = [f"{word_id}\t{form}\t_\tX\t_\t_\t_\t_\t_\t_" for word_id, form in rows]
    (sentence,) = conllu.to_tagged_sentences(conllu.parse_conllu(lines, "test"), "test")
    assert sentence.get_running_text() == "il parle du roi mort"
    corpus = ["hier il parle du roi mort", "hier il parle de le roi mort", "hier il parle au roi mort"]
    assert find_repeats([text.split() for text in corpus], [sentence]) == [True, True, False]


def test_load_treebank_drops_resegmented_test_sentences(tmp_path):
    def write_treebank(path, sentences):
        write_file(tmp_path / path, format_as_conllu([[(word, "X") for word in words] for words in sentences]))

    test = [words for words in make_sentences(20, 0) if len(words) > 5]
    write_treebank("first/train.conllu", make_sentences(20, 1))
    write_treebank("first/test.conllu", test)
    write_treebank("second/train.conllu", [list(map("".join, itertools.batched(words, 2))) for words in test])
    entries = [str(tmp_path / name) for name in ("first", "second")]
    assert load_treebank(entries, "other").counts[1].train == 0
    assert load_treebank(entries, "other", preprocessing_version=2).counts[1].train == len(test)


def test_prepare_data_drops_entire_coptic_test_file(real_data, tmp_path):
    treebank = real_data / "treebanks" / "cop_scriptorium"
    corpus = [str(treebank / "cop_scriptorium-ud-test.conllu.gz")]
    with pytest.raises(InputError, match="their repeats, 0 are left to train on"):
        prepare_data(
            DataInputs.from_config(DataConfig(corpus=corpus, treebank=str(treebank), language="other")), tmp_path
        )
