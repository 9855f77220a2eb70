import gzip
import shutil
import unicodedata

import conllu
import pytest

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.conllu import to_tagged_sentences
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.treebanks.loading import load_treebank, read_conllu
from tests.support.data import format_as_conllu, format_as_perseus_xml, generate_sentences, write_file


def load_entries(*entries, language="grc"):
    return load_treebank(list(map(str, entries)), language)


def make_row(word_id, form, tag):
    return f"{word_id}\t{form}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n"


def test_read_conllu_skips_ranges_and_empty_nodes(tmp_path):
    text = (
        "# text = x\n" + make_row("1-2", "uirumque", "_") + make_row(1, "uirum", "NOUN") + make_row(2, "que", "CCONJ")
    )
    path = tmp_path / "a.conllu"
    path.write_bytes((text + make_row("2.1", "est", "_")).replace("\n", "\r\n").encode("utf-8-sig"))
    expected = TaggedSentence(["uirum", "que"], ["NOUN", "CCONJ"], written=["uirum", "que "])
    assert to_tagged_sentences(read_conllu(path), path) == [expected]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 b _ X _ _ _ _ _ _\n", "found 1 columns"),
        (make_row(1, "b", "X"), "missing blank line"),
        (make_row("two", "b", "X"), "expected word 2"),
        (make_row(2, "b", "_"), "no UPOS"),
        (make_row(2, "", "X"), "form is empty"),
    ],
)
def test_read_conllu_reports_malformed_line(tmp_path, line, message):
    with pytest.raises(InputError, match=f"a.conllu, line 2: .*{message}"):
        read_conllu(write_file(tmp_path / "a.conllu", make_row(1, "a", "X") + line))


def test_load_treebank_takes_missing_dev_from_train(tmp_path):
    write_file(tmp_path / "test_set-train.conllu", format_as_conllu(generate_sentences(20, 0)))
    with pytest.raises(InputError, match="no test file"):
        load_entries(tmp_path)
    write_file(tmp_path / "test.conllu", format_as_conllu(generate_sentences(5, 1)))
    treebank = load_entries(tmp_path)
    assert [len(treebank.train), len(treebank.dev), len(treebank.test)] == [18, 2, 5]


def test_load_treebank_rejects_file_without_split_name(tmp_path):
    write_file(tmp_path / "testament.conllu", format_as_conllu(generate_sentences(1, 0)))
    write_file(tmp_path / "train.conllu", format_as_conllu(generate_sentences(1, 0)))
    with pytest.raises(InputError, match="split is unknown"):
        load_entries(tmp_path)


def test_load_treebank_reads_complete_new_testament():
    treebank = load_entries("sblgnt")
    assert sum(len(sentence.words) for sentence in treebank.train + treebank.dev + treebank.test) == 137_554


@pytest.mark.parametrize("name", ["grc_proiel", "la_perseus"])
def test_read_conllu_matches_conllu_library(real_data, name):
    path = real_data / "treebanks" / name / f"{name}-ud-test.conllu.gz"
    parsed = conllu.parse(gzip.decompress(path.read_bytes()).decode())
    expected = [
        [(word["form"], word["upos"]) for word in sentence if isinstance(word["id"], int)] for sentence in parsed
    ]
    actual = to_tagged_sentences(read_conllu(path), path)
    assert [list(zip(sentence.words, sentence.tags, strict=True)) for sentence in actual] == expected


def collect_word_tuples(split):
    return {tuple(sentence.words) for sentence in split}


def test_extra_treebank_excludes_dev_and_test_sentences(toy, tmp_path):
    single = load_entries(toy.treebank)
    copied = [list(zip(sentence.words, sentence.tags, strict=True)) for sentence in (single.dev[0], single.test[0])]
    new = [("ἄλλος", "NOUN"), ("λέγει", "VERB")]
    write_file(tmp_path / "a.xml", format_as_perseus_xml([new, *([*sentence, (".", "PUNCT")] for sentence in copied)]))
    write_file(tmp_path / "other-test.conllu", format_as_conllu([[("κρυπτός", "NOUN")]]))
    combined = load_entries(toy.treebank, tmp_path)
    assert (combined.dev, combined.test) == (single.dev, single.test)
    assert combined.train == [*single.train, TaggedSentence(["ἄλλος", "λέγει"], ["NOUN", "VERB"], ["n---", "v---"])]
    assert combined.counts[1].dropped["repeats_tagger_text"] == 2
    assert [record.reason for record in combined.skipped_files] == ["not for training"]


@pytest.mark.parametrize("works", [1, 12])
def test_load_treebank_splits_unsplit_treebank(tmp_path, works):
    for work in range(works):
        write_file(
            tmp_path / f"{work}.xml",
            format_as_perseus_xml(generate_sentences(120 // works, work) + generate_sentences(1, 99) * 2),
        )
    treebank = load_entries(tmp_path)
    assert min(len(treebank.dev), len(treebank.test)) >= 10
    assert len(treebank.train) > 80
    assert not collect_word_tuples(treebank.train) & collect_word_tuples(treebank.dev + treebank.test)


def test_load_treebank_rejects_mixed_tag_sets(toy, tmp_path):
    write_file(tmp_path / "a.conllu", format_as_conllu([[("λόγος", "noun")]]))
    with pytest.raises(InputError, match="other tags"):
        load_entries(toy.treebank, tmp_path)


def test_load_treebank_skips_other_files_but_rejects_corrupt_split(toy, tmp_path):
    directory = shutil.copytree(toy.treebank, tmp_path / "ud")
    write_file(directory / "stats.xml", "<treebank><size/></treebank>")
    write_file(directory / "latin.xml", format_as_perseus_xml([[("arma", "NOUN")]]))
    write_file(directory / "broken.xml", "<treebank>")
    assert [record.reason for record in load_entries(directory).skipped_files] == [
        "unreadable",
        "other language",
        "metadata",
    ]
    write_file(directory / "more-test.conllu", "1 x")
    with pytest.raises(InputError, match=r"more-test\.conllu, line 1"):
        load_entries(directory)


@pytest.mark.integration  # Parses 680,000 tokens of XML twice, which is too slow for the unit tier.
def test_extra_treebank_gorman_excludes_perseus_test_set(real_data):
    def extract_letters(sentence):
        decomposed = unicodedata.normalize("NFD", "".join(sentence.words)).casefold()
        return "".join(character for character in decomposed if unicodedata.category(character) == "Ll")

    perseus, gorman = real_data / "treebanks" / "grc_perseus", real_data / "treebanks" / "extra" / "gorman.tar.xz"
    combined, unfiltered = load_entries(perseus, gorman), load_entries(gorman)
    before = set(map(extract_letters, unfiltered.train + unfiltered.dev + unfiltered.test))
    after = set(map(extract_letters, combined.train[combined.counts[0].train :]))
    assert sum(extract_letters(sentence) in before for sentence in combined.test) > 900
    assert sum(extract_letters(sentence) in after for sentence in combined.test) == 0
