import json

import conllu
import pytest

from tests.support.data import format_as_tei, format_as_text, generate_sentences, write_file


def test_tag_preserves_input_spelling(run_cli, tagger):
    (sentence,) = generate_sentences(1, seed=700)
    text = "«" + format_as_text([sentence]).replace("ἐν", "⟨ἐν⟩") + "» τί δ' ἔϲτι;"
    first, second = conllu.parse(run_cli("tag", "--model", tagger, stdin=text).stdout)
    assert [word["upos"] for word in first] == ["PUNCT", *(tag for _, tag in sentence), "PUNCT", "PUNCT"]
    assert [word["form"] for word in second] == ["τί", "δ'", "ἔϲτι", ";"]
    assert f"{first.metadata['text']} {second.metadata['text']}" == text
    assert [word["misc"].get("SpaceAfter") for word in second] == [None, None, "No", None]
    assert all(0.5 < float(word["misc"]["Confidence"]) <= 1 for word in first)


def test_tag_prints_json_for_file(run_cli, tagger, tmp_path):
    result = run_cli("tag", "--model", tagger, write_file(tmp_path / "a.tess", "<a. 1> ὁ\n"), "--json")
    confidence = pytest.approx(1, abs=0.5)
    assert json.loads(result.stdout) == [[{"form": "ὁ", "upos": "DET", "space_after": True, "confidence": confidence}]]


def test_tag_reads_tei(run_cli, tagger, tmp_path):
    file = write_file(tmp_path / "a.xml", format_as_tei("ὁ <note>ἡ</note><gap/> τὸ"))
    sentences = conllu.parse(run_cli("tag", "--model", tagger, file).stdout)
    assert [sentence.metadata["text"] for sentence in sentences] == ["ὁ", "τὸ"]


def test_evaluate_prints_scores_by_tag(run_cli, tagger, toy):
    lines = run_cli("evaluate", "--model", tagger, toy.treebank / "toy-test.conllu").stdout.splitlines()
    assert float(lines[0].split()[1]) > 0.95
    assert [line.split()[0] for line in lines[3:]] == ["ADP", "CCONJ", "DET", "NOUN", "VERB"]
