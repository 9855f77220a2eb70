import gzip
import io
import itertools
import json
import shutil

import conllu
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stichos import InputError, Tagger
from stichos.data_prep.readers.streaming import stream_sentences
from stichos.data_prep.text.enclitics import EncliticSplitter
from tests.support.data import format_as_conllu, format_as_text, generate_sentences, write_file

ANNOTATED_CONLLU = """\
# newdoc id = a

# sent_id = a-1
# text = ὁ λόγος κἀν.
1\tὁ\tὁ\t_\tl-s\tCase=Nom\t2\tdet\t2:det\tRef=1|Confidence=0.1
2\tλόγος\tλόγος\tX\tn-s\t_\t0\troot\t0:root\t_
2.1\tἐστι\tεἰμί\tAUX\t_\t_\t_\t_\t2:cop\t_
3-4\tκἀν\t_\t_\t_\t_\t_\t_\t_\tSpaceAfter=No
3\tκαὶ\tκαί\t_\t_\t_\t2\tcc\t2:cc\t_
4\tἐν\tἐν\t_\t_\t_\t2\tcase\t2:case\t_
5\t.\t.\tVERB\t_\t_\t2\tpunct\t2:punct\t_

# the end
"""


class ShortReadStream(io.BytesIO):
    def __init__(self, content, block_size):
        super().__init__(content)
        self.block_size = block_size

    def read(self, _):
        return super().read(self.block_size)


@pytest.fixture(scope="module")
def model(tagger):
    return Tagger(tagger)


def read_greek_sentences(source):
    return list(stream_sentences(source, "grc", EncliticSplitter()))


def test_tag_each_isolates_context_between_texts(model):
    texts = ["ὁ", "", format_as_text(generate_sentences(30, 5)), "ἐν τὸ", ANNOTATED_CONLLU]
    for text, (words, conllu_text) in zip(texts, model.tag_each(texts), strict=True):
        expected = [word.confidence for sentence in model.tag(text) for word in sentence]
        assert [word.confidence for word in words] == pytest.approx(expected, abs=1e-4)
        assert conllu_text.count("# sent_id = 1\n") == "".join(model.conllu(text)).count("# sent_id = 1\n")
    with pytest.raises(InputError, match=r"^text 2: most of"):
        model.tag_each(["ὁ", "arma virumque cano"])


def test_conllu_preserves_unpredicted_columns(model):
    output = "".join(model.conllu(ANNOTATED_CONLLU))
    input_rows, output_rows = (
        [line.split("\t") for line in text.splitlines() if line] for text in (ANNOTATED_CONLLU, output)
    )
    assert [row[:3] + row[4:9] for row in output_rows] == [row[:3] + row[4:9] for row in input_rows]
    sentence = conllu.parse(output)[0]
    tags = [word.upos for word in next(model.tag("ὁ λόγος καὶ ἐν."))]
    assert [word["upos"] for word in sentence] == [*tags[:2], "AUX", "_", *tags[2:4], "PUNCT"]
    assert sentence[0]["misc"]["Ref"] == "1" and float(sentence[0]["misc"]["Confidence"]) > 0.5
    assert [word.space_after for word in next(model.tag(ANNOTATED_CONLLU))] == [True, True, False, False, True]
    assert "".join(model.conllu(output)) == output


def test_conllu_accepts_bom_crlf_and_gzip(model, tmp_path):
    content = b"\xef\xbb\xbf" + ANNOTATED_CONLLU.replace("\n", "\r\n").encode()
    (tmp_path / "a.conllu.gz").write_bytes(gzip.compress(content))
    expected = "".join(model.conllu(ANNOTATED_CONLLU))
    for source in (io.BytesIO(content), tmp_path / "a.conllu.gz", tmp_path):
        assert "".join(model.conllu(source)) == expected


def test_tag_reads_tab_separated_verses_as_plain_text(model):
    assert [word.form for word in next(model.tag("1\t1\t1\tὁ λόγος"))] == ["1", "1", "1", "ὁ", "λόγος"]


def test_tag_rejects_malformed_conllu(model):
    with pytest.raises(InputError, match="line 6: found 9 columns"):
        list(model.tag(ANNOTATED_CONLLU.replace("\tX", "")))


@pytest.mark.parametrize(("text", "expected"), [("", []), (" \n", []), ("… †", [["PUNCT", "PUNCT"]])])
def test_tag_accepts_text_without_words(model, text, expected):
    assert [[word.upos for word in sentence] for sentence in model.tag(text)] == expected


def test_tagger_rejects_invalid_directory_and_script(model, mlm, tmp_path):
    with pytest.raises(InputError, match="not a tagger"):
        Tagger(mlm)
    with pytest.raises(InputError, match=r"has no config\.json"):
        Tagger(tmp_path)
    with pytest.raises(InputError, match="not in Greek letters"):
        list(model.tag("arma uirumque cano"))


@given(
    st.lists(st.sampled_from([*"λό .\n", "-\n", "\u00ad \r\n", "\u2010\n", "\u2029"]), max_size=40), st.integers(1, 9)
)
@example(["λ\u2010\nλ λ"], 2)
@example(["λ\u00ad\nλ λ"], 3)
def test_stream_sentences_is_independent_of_block_size(parts, block_size):
    text = "".join(parts)
    assert read_greek_sentences(ShortReadStream(text.encode(), block_size)) == read_greek_sentences(text)


def test_stream_sentences_reports_line_of_invalid_byte():
    with pytest.raises(InputError, match="line 31: the bytes are not utf-8"):
        read_greek_sentences(ShortReadStream("λόγος\n".encode() * 30 + b"\xff", 50))


@pytest.mark.parametrize("format_sentences", [format_as_text, format_as_conllu])
def test_tag_consumes_infinite_stream_lazily(model, format_sentences, monkeypatch):
    monkeypatch.setattr("stichos.trainables.tagging.inference._MAX_WORDS_PER_CALL", 100)
    gold = generate_sentences(30, seed=3)

    class InfiniteStream:
        def read(self, _):
            return (format_sentences(gold) + "\n").encode()

    tagged = list(itertools.islice(model.tag(InfiniteStream()), 60))
    forms = [[word.form for word in sentence if word.form != "."] for sentence in tagged]
    assert forms == 2 * [[word for word, _ in sentence] for sentence in gold]


def test_confidence_is_lower_for_unseen_word(model):
    seen_noun = generate_sentences(1, 0)[0][1][0]
    seen, unseen = (next(model.tag(f"ὁ {word}"))[1].confidence for word in (seen_noun, "ψξζ"))
    assert 0 < unseen < seen <= 1


def test_raw_evaluation_counts_segmentation_mismatch_as_error(model, tmp_path):
    (sentence,) = generate_sentences(1, seed=0)
    form, tag = sentence[1]
    sentence[1] = f"{form}-{form}", tag
    gold_file = write_file(tmp_path / "a.conllu", format_as_conllu([sentence]))
    assert model.evaluate(gold_file)["accuracy"] == 1
    assert model.evaluate(gold_file, raw=True)["accuracy"] == 1 - 1 / len(sentence)


def test_tag_maps_diorisis_labels_to_upos_and_xpos(tagger, tmp_path):
    directory = shutil.copytree(tagger, tmp_path / "copy")
    config = json.loads((directory / "config.json").read_bytes())
    config["id2label"] = dict(enumerate(["punct", "conjunction", "article", "noun", "verb"]))
    (directory / "config.json").write_text(json.dumps(config))
    words = next(Tagger(directory).tag("ὁ †"))
    assert [(word.upos, word.xpos) for word in words] == [("DET", "article"), ("PUNCT", "punct")]
