import conllu
import pytest

from stichos.conllu_writer import TaggedWord, to_conllu
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.text.segmentation import split_sentences

SPLIT_TREEBANK = ["arma virum que cano .", "ne que te cum M . Tullio", "terra que mari que", "nec"]


def split_enclitics(treebank, text):
    enclitics = EncliticSplitter.from_treebank(line.split() for line in treebank)
    return [word for sentence in split_sentences(text, "la") for word in enclitics.split_words(sentence)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("uirumque Locumque fēmināque [ARMAQVE]", "uirum que Locum que fēminā que [ARMA QVE]"),
        ("atque usque quisque bene quaecumque utrumque ratione omne grave que", None),
        ("neque nec mecum videsne Cn. Pompeius.", "ne que nec me cum vides ne Cn . Pompeius ."),
    ],
)
def test_splitter_follows_treebank_convention(text, expected):
    assert " ".join(word.form for word in split_enclitics(SPLIT_TREEBANK, text)) == (expected or text)


def test_splitter_keeps_words_if_treebank_does():
    text = "neque Romamque videsne Cn. mecum"
    assert " ".join(word.form for word in split_enclitics(["arma virumque dixit ne cum ."], text)) == text


def test_splitter_learns_exceptions():
    treebank = ["terra que mari que", "neque"]
    assert [word.form for word in split_enclitics(treebank, "neque caeloque")] == ["neque", "caelo", "que"]


def test_split_word_is_written_as_multiword_token():
    words = [
        TaggedWord(word.form, "X", word.space_after, 1)
        for word in split_enclitics(SPLIT_TREEBANK, "M.Tullius virumque, cano")
    ]
    (sentence,) = conllu.parse(to_conllu(words, 1))
    assert sentence.metadata["text"] == "M.Tullius virumque, cano"
    assert [(word["id"], word["form"], "SpaceAfter" in (word["misc"] or {})) for word in sentence][2:6] == [
        (3, "Tullius", False),
        ((4, "-", 5), "virumque", True),
        (4, "virum", False),
        (5, "que", False),
    ]
