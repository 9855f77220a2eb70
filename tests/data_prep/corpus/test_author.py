import numpy as np
import pytest
from tokenizers import Tokenizer

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus.author import AuthorCorpus
from stichos.data_prep.corpus.concordance import to_canonical_forms
from stichos.data_prep.corpus.loading import read_corpus
from stichos.data_prep.errors import InputError
from stichos.data_prep.tokenization.shards import Shard
from tests.support.data import format_as_text, generate_sentences, prepare_texts, write_file


def load_author(path, language):
    corpus = read_corpus(DataConfig(corpus=[str(path)], language=language))
    return corpus, AuthorCorpus.from_corpus(corpus, np.ones(len(corpus.sentence_lengths), bool), language)


def decode_lines(data, path):
    shard, tokenizer = Shard.from_file(path), Tokenizer.from_file(str(data.tokenizer_path))
    rows = [row.tolist() for row in np.split(shard.tokens, shard.sentence_bounds[1:-1])]
    return [line.replace(" .", ".").strip() for line in tokenizer.decode_batch(rows)]


def test_to_canonical_forms_merges_spelling_variants():
    assert to_canonical_forms(["Vt IAM, fēmina ⟨virumque⟩ jam"], "la") == [["ut", "iam", "femina", "uirumque", "iam"]]
    assert to_canonical_forms(["Καὶ ἄνθρωπόϲ τις ἀλλ' ἡ ἢ"], "grc") == [["καί", "ἄνθρωπος", "τις", "ἀλλ’", "ἡ", "ἤ"]]


def test_count_phrase_respects_sentence_bounds(tmp_path):
    text = load_author(write_file(tmp_path / "a.txt", "Potest, malum potest. Malum potest malum"), "la")[1].concordance
    phrases = ["potest malum", "malum potest", "malum potest malum", "malum bonum", "malum malum"]
    assert [text.count_phrase(phrase.split()) for phrase in phrases] == [2, 2, 1, 0, 0]


def test_author_candidates_follow_length_and_frequency_limits(tmp_path):
    lines = [" ".join(["et"] * words) + "." for words in (6, 7, 22, 23)] + [
        "et et et, et et, tu.",
        "Et et et et et et et.",
    ]
    _, author = load_author(write_file(tmp_path / "a.txt", "\n".join(lines)), "la")
    assert dict(zip(author.candidates.tolist(), author.has_frequent_words.tolist(), strict=True)) == {
        1: True,
        2: True,
        4: False,
    }


def test_author_corpus_excludes_second_edition(tmp_path):
    first = write_file(tmp_path / "a.txt", format_as_text(generate_sentences(50, 0)) * 2)
    write_file(tmp_path / "b.txt", format_as_text(generate_sentences(50, 1)))
    expected = len(load_author(tmp_path, "grc")[1].concordance.words)
    write_file(tmp_path / "c.txt", first.read_text().replace("ἐν", "εἰς", 3))
    assert len(load_author(tmp_path, "grc")[1].concordance.words) == expected > 1000


def test_prepare_data_holds_out_author_sentences_and_quotations(texts, tmp_path):
    corpus, author = load_author(texts / "author.*", "grc")
    bounds = corpus.sentence_bounds
    candidates = [
        " ".join(corpus.forms.take(corpus.chunks[bounds[index] : bounds[index + 1]]).to_pylist())
        for index in author.candidates
    ]
    write_file(texts / "quoting.txt", f"φησὶ γὰρ ὅτι {candidates[0].title().replace('ς', 'ϲ')}")
    data = prepare_texts(texts, author=["author.*"], author_sentences=20)
    train, author_lines = decode_lines(data, data.train_path), decode_lines(data, data.author_path)
    assert not set(candidates[:20]) & {*train, *decode_lines(data, data.validation_path)} and "φησὶ" not in " ".join(
        train
    )
    assert len(set(candidates[20:]) & set(train)) > 0.5 * len(candidates)
    source_lines = {line for file in texts.glob("author.*") for line in file.read_text().splitlines()}
    assert set(author_lines) < set(train) and {*author_lines, *decode_lines(data, data.validation_path)} < source_lines
    assert data.manifest.fingerprint != prepare_texts(texts).manifest.fingerprint


def test_prepare_data_rejects_unmatched_author_pattern(texts):
    with pytest.raises(InputError, match=r"data.author: .* matches cicero\.\*.* author\.0\.txt"):
        prepare_texts(texts, author=["author.*", "cicero.*"])
