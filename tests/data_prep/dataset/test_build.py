import itertools
import os
import random
import shutil
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer

from stichos.data_prep.config import DataConfig
from stichos.data_prep.corpus import loading
from stichos.data_prep.dataset import build
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.statistics import format_statistics, read_statistics
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import SPECIAL_TOKENS
from stichos.data_prep.treebanks.loading import Treebank, load_treebank
from tests.support.data import format_as_tei, format_as_text, generate_sentences, write_file


def make_inputs(corpus, treebank=None, **settings):
    entries = list(map(str, corpus if isinstance(corpus, list) else [corpus]))
    return replace(
        DataInputs.from_config(DataConfig(corpus=entries, **{"vocab_size": 500} | settings)), treebank=treebank
    )


def build_data(tmp_path, corpus, treebank=None, **settings):
    return prepare_data(make_inputs(corpus, treebank, **settings), tmp_path / "cache")


def decode_shard(data, shard):
    return Tokenizer.from_file(str(data.tokenizer_path)).decode(Shard.from_file(shard).tokens.tolist())


def test_validation_split_has_whole_works_unseen_by_tokenizer(tmp_path):
    markers = {f"work{index}": f"ξ{letter}ξ{letter}ξ" for index, letter in enumerate("ζθφχψωσ")}
    for seed, (work, marker) in enumerate(markers.items()):
        for part in (1, 2):
            text = format_as_text(generate_sentences(40, seed * 10 + part)).replace(".", f" {marker}.")
            write_file(tmp_path / "texts" / f"{work}.part.{part}.txt", text)
    data = build_data(tmp_path, tmp_path / "texts", validation_share=0.2, vocab_size=2000)
    tokenizer = Tokenizer.from_file(str(data.tokenizer_path))
    train, validation = decode_shard(data, data.train_path), decode_shard(data, data.validation_path)
    assert len(data.manifest.validation_works) == 1
    for work, marker in markers.items():
        is_validation = work in data.manifest.validation_works
        assert (marker in validation, marker in train) == (is_validation, not is_validation)
        assert (len(tokenizer.encode(marker, add_special_tokens=False)) > 1) == is_validation


def test_validation_split_uses_tail_of_single_file(tmp_path):
    data = build_data(tmp_path, write_file(tmp_path / "a.txt", format_as_text(generate_sentences(200, 0)) + " τέλος."))
    assert "τέλος" in decode_shard(data, data.validation_path)
    assert "τέλος" not in decode_shard(data, data.train_path)


def test_prepare_data_drops_held_out_sentences_in_other_edition(tmp_path):
    filler = format_as_text(generate_sentences(200, 0))
    edition = (
        "ΜΗΝΙΝ ἄειδε, θεά· Πηληϊάδεω ᾿Αχιλῆος οὐλομένην. ἔφη ὅτι πάντα ῥεῖ καὶ χωρεῖ. γνῶθι σαυτόν. γνῶθι καιρόν. "
    )
    held_out = ["μῆνιν ἄειδε θεὰ Πηληιάδεω Ἀχιλῆος οὐλομένην ἣ", "πάντα ῥεῖ καὶ χωρεῖ", "γνῶθι σαυτόν"]
    long, medium, short = (TaggedSentence(line.split(), []) for line in held_out)
    corpus = write_file(tmp_path / "a.txt", edition + filler)
    plain, filtered = build_data(tmp_path, corpus), build_data(tmp_path, corpus, Treebank([], [long], [medium, short]))
    for word in ("ἄειδε", "οὐλομένην", "χωρεῖ", "σαυτόν"):
        assert word in decode_shard(plain, plain.train_path)
        assert word not in decode_shard(filtered, filtered.train_path) + decode_shard(
            filtered, filtered.validation_path
        )
    assert "γνῶθι καιρόν" in decode_shard(filtered, filtered.train_path)


def test_prepare_data_drops_held_out_latin_despite_enclitics_and_case(tmp_path):
    filler = " ".join(f"Filius {''.join(stem)}us rosam amat." for stem in itertools.product("bcdfglmn", "aeio", "rst"))
    corpus = write_file(
        tmp_path / "a.txt", "Neque ego dixi neque tu audisti. Vos estis sal terrae. Ubi est rex? " + filler
    )
    held_out = [
        TaggedSentence(line.split(), []) for line in ("ne que ego dixi ne que tu audisti", "vos estis sal terrae")
    ]
    data = build_data(tmp_path, corpus, Treebank([], [], held_out), language="la")
    assert decode_shard(data, data.train_path).startswith(" Vbi est rex")


def test_demo_data_excludes_dev_and_test_sentences(tmp_path):
    treebank = load_treebank(["sblgnt"], "grc")
    data = build_data(tmp_path, "sblgnt", treebank)
    text = " ".join(word for word in decode_shard(data, data.train_path).split() if word[0].isalpha())

    def count_found_sentences(split):
        return sum(
            unicodedata.normalize("NFC", " ".join(sentence.words)) in text
            for sentence in split
            if len(sentence.words) > 3
        )

    assert count_found_sentences(treebank.dev + treebank.test) == 0
    assert count_found_sentences(treebank.train[:500]) > 100


@pytest.mark.parametrize("language", ["grc", "other"])
def test_shards_match_saved_tokenizer_on_raw_text(tmp_path, language):
    irregular_text = (
        "«\u0313Αχιλλεὺϲ δ' ἔφη»: κ[αὶ] † ἄν-\nθρωπος 😀\u00a0τέλος. "
        if language == "grc"
        else "a <mask> <s> 12 e\u0301. "
    )
    text = irregular_text + format_as_text(generate_sentences(200, 0))
    data = build_data(tmp_path, write_file(tmp_path / "a.txt", text), language=language, deduplicate=False)
    tokenizer = Tokenizer.from_file(str(data.tokenizer_path))
    tokenizer.encode_special_tokens = True
    tokens = Shard.from_file(data.train_path).tokens
    assert tokens[:200].tolist() == tokenizer.encode(text, add_special_tokens=False).ids[:200]
    assert tokens.min() >= len(SPECIAL_TOKENS)
    assert not tokens.flags.owndata


def test_tokenizer_subwords_are_position_independent(toy_data):
    tokenizer = Tokenizer.from_file(str(toy_data.tokenizer_path))
    expected = tokenizer.encode("ἄνθρωπος", add_special_tokens=False).ids
    for text in (" ἄνθρωπος", "ὁ ἄνθρωπος", "(ἄνθρωπος", "ὁ\nἄνθρωπος"):
        assert tokenizer.encode(text, add_special_tokens=False).ids[-len(expected) :] == expected


def test_fingerprint_depends_on_content_and_settings(toy, tmp_path, monkeypatch):
    first = build_data(tmp_path, toy.texts)
    moved = shutil.copytree(toy.texts, tmp_path / "moved")
    with monkeypatch.context() as patched:
        patched.delattr(build, "read_batches")
        assert build_data(tmp_path, moved) == first
    assert build_data(tmp_path, moved, min_frequency=500).manifest.vocab_size < first.manifest.vocab_size
    write_file(moved / "work0.txt", "ἄλλο.")
    assert build_data(tmp_path, moved) != first


def test_prepare_data_counts_copied_file_once(toy, tmp_path):
    copies = shutil.copytree(toy.texts, tmp_path / "copies")
    shutil.copy(copies / "work3.txt", copies / "work3 copy.txt")
    assert build_data(tmp_path, copies).manifest.works == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no words"),
        (" \n. 1 ,\n", "contains no words"),
        ("ἓν δύο. τρία.", "Add more text"),
        ("arma uirumque cano. " * 100, "is not in Greek"),
        ("α" * 20_000, "characters with no space"),
    ],
    ids=["empty", "blank", "tiny", "latin", "blob"],
)
def test_prepare_data_rejects_unusable_corpus_without_caching(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        build_data(tmp_path, write_file(tmp_path / "a.txt", text))
    assert not list(tmp_path.glob("cache/*/"))


def test_shard_starts_passage_at_each_file(tmp_path):
    for work in range(10):
        write_file(tmp_path / "texts" / f"{work}.txt", "ἀρχή. " + format_as_text(generate_sentences(30, work)))
    data = build_data(tmp_path, tmp_path / "texts", validation_share=0.01)
    shard = Shard.from_file(data.train_path)
    (first_token, *_) = Tokenizer.from_file(str(data.tokenizer_path)).encode("ἀρχή", add_special_tokens=False).ids
    starts = np.flatnonzero(shard.tokens == first_token)
    assert len(starts) == 9
    assert set(starts) <= set(shard.pack_sequences(62))


def make_unique_sentences(count, seed):
    """Sentences of twelve words that share no n-gram with any other sentence."""
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("αβγδεικλμνοπρτ", k=6)) for _ in range(12)) + "." for _ in range(count)]


def make_variant_edition(lines):
    """Change one word, the case and the punctuation of each sentence."""
    return [" ".join([*words[:5], "ξξξ,", *words[6:]]).upper() for words in map(str.split, lines)]


def decode_all_shards(data):
    return decode_shard(data, data.train_path) + decode_shard(data, data.validation_path)


def test_deduplication_keeps_only_additions_of_second_edition(tmp_path):
    work, addition = make_unique_sentences(100, 0), make_unique_sentences(5, 1)
    first = write_file(tmp_path / "z.txt", " ".join(work))
    second = write_file(
        tmp_path / "a.txt", " ".join(make_variant_edition(work[:50]) + addition + make_variant_edition(work[50:]))
    )
    inputs = make_inputs([first, second], lowercase=True)
    data = prepare_data(inputs, tmp_path / "cache")
    # The first sentence of each of the two passages is only half covered by repeated n-grams, so it is kept.
    assert [row.dropped_words["duplicate"] for row in read_statistics(data, inputs).sources] == [0, 98 * 12]
    assert all(line[:-1] in decode_all_shards(data) for line in addition)
    assert data.manifest.works == 1
    assert decode_all_shards(build_data(tmp_path, [second, first], lowercase=True)).count("ξξξ") > 95
    assert "ξξξ" in decode_all_shards(build_data(tmp_path, [first, second], lowercase=True, deduplicate=False))


def test_deduplication_keeps_shared_phrases(tmp_path):
    lines = [f"{line[:-1]} ἐν ἀρχῇ ἦν ὁ λόγος καὶ ὁ λόγος." for line in make_unique_sentences(60, 0)]
    inputs = make_inputs(
        write_file(tmp_path / "a.txt", " ".join(make_unique_sentences(100, 1) + lines + make_unique_sentences(10, 2)))
    )
    assert read_statistics(prepare_data(inputs, tmp_path), inputs).total.dropped_words["duplicate"] == 0


@pytest.mark.parametrize("deduplicate", [True, False])
def test_validation_split_groups_editions_of_one_work(tmp_path, deduplicate):
    markers = ["ζζζ", "θθθ", "φφφ", "χχχ", "ψψψ", "ωωω"]
    for number, marker in enumerate(markers):
        work = make_unique_sentences(30, number)
        unique_lines = [f"{marker} {line}" for line in make_unique_sentences(15, 100 + number)]
        write_file(
            tmp_path / "a" / f"tlg000{number}.tlg001.perseus-grc1.xml", format_as_tei(" ".join(work + unique_lines[:5]))
        )
        write_file(
            tmp_path / "a" / f"tlg000{number}.tlg001.perseus-grc2.xml", format_as_tei(" ".join(unique_lines[5:10]))
        )
        write_file(tmp_path / "b" / f"author.{marker}.txt", " ".join(make_variant_edition(work) + unique_lines[10:]))
    data = build_data(tmp_path, [tmp_path / "a", tmp_path / "b"], validation_share=0.2, deduplicate=deduplicate)
    assert data.manifest.works == 6
    assert sorted(decode_shard(data, data.validation_path).count(marker) for marker in markers) == [0, 0, 0, 0, 0, 15]


def test_packed_sequences_end_at_gaps(tmp_path):
    data = build_data(
        tmp_path,
        write_file(
            tmp_path / "a.xml", format_as_tei(f"<p>ἓν δύο <gap/> τρία. {' '.join(make_unique_sentences(50, 0))}</p>")
        ),
    )
    shard = Shard.from_file(data.train_path)
    assert (
        Tokenizer.from_file(str(data.tokenizer_path)).decode(shard.tokens[: shard.pack_sequences(62)[1]].tolist())
        == " ἓν δύο"
    )


def test_statistics_account_for_every_word_and_file(tmp_path):
    work, held_out = make_unique_sentences(100, 0), make_unique_sentences(1, 1)
    write_file(tmp_path / "first" / "a.txt", " ".join(work) + " 12 Fr")
    write_file(tmp_path / "first" / "b.txt", " ".join(held_out + make_unique_sentences(20, 2)))
    write_file(tmp_path / "first" / "__cts__.xml", "<work/>")
    write_file(tmp_path / "first" / "broken.xml", "<TEI>")
    write_file(tmp_path / "second" / "a.txt", " ".join(work))
    write_file(tmp_path / "second" / "b.xml", format_as_tei('<div type="translation">Sing, goddess.</div>'))
    treebank = Treebank([], [], [TaggedSentence(held_out[0].split(), [])])
    inputs = make_inputs([tmp_path / "first", tmp_path / "second"], treebank)
    data = prepare_data(inputs, tmp_path / "cache")
    statistics = read_statistics(data, inputs)
    first, second = statistics.sources
    assert first.to_dict() == {
        "name": "first",
        "files": 2,
        "works": 2,
        "sentences": 120,
        "words": 1440,
        "tokens": len(Shard.from_file(data.train_path).tokens) + len(Shard.from_file(data.validation_path).tokens),
        "dropped_words": {
            "noise": 2,
            "duplicate": 0,
            "repeats_tagger_text": 12,
            "repeats_validation": 0,
            "authors_test": 0,
        },
        "left_out_files": {"metadata": 1, "unreadable": 1},
    }
    assert (second.words, second.dropped_words["duplicate"]) == (0, 1200)
    assert statistics.total.works == 2
    assert statistics.total.skipped_file_counts == {"metadata": 1, "unreadable": 1, "translation": 1}
    assert format_statistics(statistics).splitlines()[3].split()[:5] == ["Total", "3", "2", "120", "1,440"]


def test_shards_are_identical_for_archives_and_parallel_batches(toy, tmp_path, monkeypatch):
    plain = build_data(tmp_path, toy.texts)
    monkeypatch.setattr(loading, "_BATCH_BYTES", 30_000)
    packed = build_data(tmp_path, shutil.make_archive(str(tmp_path / "all"), "gztar", toy.texts))
    assert packed != plain
    assert packed.train_path.read_bytes() == plain.train_path.read_bytes()


def test_prepare_data_rejects_mostly_foreign_corpus(tmp_path):
    for number in range(30):
        write_file(tmp_path / "texts" / f"{number}.txt", "arma uirumque cano.")
    write_file(tmp_path / "texts" / "greek.txt", " ".join(make_unique_sentences(50, 0)))
    with pytest.raises(InputError, match="nearly all of"):
        build_data(tmp_path, tmp_path / "texts")


def test_statistics_include_source_without_text(toy, tmp_path):
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd" / os.fsdecode(b"\xeb.xml")).write_text("<work/>")
    for unsupported_count in (0, 1):
        inputs = make_inputs([tmp_path / "odd", toy.texts])
        row, _ = read_statistics(prepare_data(inputs, tmp_path / "cache"), inputs).sources
        assert (row.words, row.skipped_file_counts["metadata"]) == (0, 1)
        assert row.skipped_file_counts.get("other format", 0) == unsupported_count
        write_file(tmp_path / "odd" / "added.docx", "")


def test_fingerprint_depends_on_directory_grouping(tmp_path):
    for part in range(3):
        for directory in ("flat", f"deep/{part}"):
            write_file(tmp_path / directory / f"h.part.{part}.txt", " ".join(make_unique_sentences(30, part)))
    assert [build_data(tmp_path, tmp_path / name).manifest.works for name in ("flat", "deep")] == [1, 3]
