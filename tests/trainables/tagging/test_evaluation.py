import shutil
from dataclasses import replace

import pytest

from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.treebanks.loading import Treebank, load_treebank
from stichos.trainables.tagging.evaluation import (
    UNALIGNED,
    align_classes,
    analyze_tagger_errors,
    evaluate_tagger,
    predict_baseline,
    score_classes,
)
from tests.support.data import generate_sentences


@pytest.fixture
def treebank(toy):
    return load_treebank([str(toy.treebank)], "grc")


def test_align_classes_requires_equal_offset_and_form():
    sentence = TaggedSentence(["de", "le", "le", "a", "b", "c"], [], written=["", "du ", "le ", "a", "b ", "c "])
    aligned = align_classes([sentence], ["du", "le", "ab", "c"], ["1", "2", "3", "4"])
    assert aligned == [UNALIGNED, UNALIGNED, "2", UNALIGNED, UNALIGNED, "4"]


def test_raw_accuracy_counts_segmentation_errors(tagger, treebank):
    def join_article(sentence):
        return sentence._replace(written=[sentence.words[0], *(f"{word} " for word in sentence.words[1:])])

    separate = evaluate_tagger(tagger, treebank)
    joined = evaluate_tagger(tagger, replace(treebank, test=list(map(join_article, treebank.test))))
    assert separate["raw_accuracy"] > 0.9 and joined["accuracy"] == separate["accuracy"]
    assert joined["raw_accuracy"] <= 1 - 2 * len(treebank.test) / joined["words"]


def test_evaluate_tagger_scores_unseen_sentences_separately(tagger, treebank, recorded_mlm, tmp_path):
    text = TrainingIndex(recorded_mlm).read_concordance()
    seen = text.forms.take(text.words[text.bounds[0] : text.bounds[1]]).to_pylist()
    unseen = [(f"ζ{word}", tag) for word, tag in generate_sentences(1, 0)[0]]
    test = [TaggedSentence(seen, ["X"] * len(seen)), TaggedSentence(*map(list, zip(*unseen, strict=True)))]
    scores = evaluate_tagger(tagger, replace(treebank, test=test), "cpu", TrainingIndex(recorded_mlm))
    assert scores["pretraining_overlap"] == {
        "test_sentences": 2,
        "seen_sentences": 1,
        "unseen_words": len(unseen),
        "unseen_accuracy": pytest.approx(scores["accuracy"] * scores["words"] / len(unseen)),
        "is_training_text_known": True,
    }
    published = TrainingIndex(shutil.copytree(recorded_mlm, tmp_path / "mlm"))
    assert evaluate_tagger(tagger, treebank, "cpu", published)["pretraining_overlap"] is None


def test_analyze_tagger_errors_groups_by_familiarity_and_confusion():
    def make_sentence(text, tags):
        return TaggedSentence(text.split(), tags.split())

    treebank = Treebank(
        [make_sentence("a b", "X Y")], [], [make_sentence("a b", "X Y"), make_sentence("a c d", "X Y Y")]
    )
    analysis = analyze_tagger_errors(treebank, list("XYXXY"), list("XXXXX"), "upos")
    assert analysis["confusion"] == {"X": {"X": 2}, "Y": {"X": 1, "Y": 2}}
    assert analysis["by_familiarity"] == {
        "seen": {"words": 3, "accuracy": 1, "baseline_accuracy": 2 / 3},
        "unseen": {"words": 2, "accuracy": 0.5, "baseline_accuracy": 0},
    }
    assert analysis["samples"][0] == [["a", "X", "X"], ["c", "Y", "X"], ["d", "Y", "Y"]]


def test_score_classes_reports_metrics_by_tag():
    scores = score_classes([TaggedSentence(list("abcd"), ["N", "N", "N", "V"])], ["N", "N", "V", "X"], "upos")
    assert (scores["accuracy"], scores["words"]) == (0.5, 4)
    assert scores["by_tag"]["N"] == pytest.approx({"precision": 1, "recall": 2 / 3, "f1": 0.8, "words": 3})
    assert scores["by_tag"]["X"] == {"precision": 0, "recall": 0, "f1": 0, "words": 0}


def test_predict_baseline_backs_off_to_suffixes():
    train = [TaggedSentence(["amat", "rosa", "rosa", "rosa", "uia"], ["VERB", "NOUN", "NOUN", "ADJ", "NOUN"])]
    predicted = predict_baseline(train, [TaggedSentence(["rosa", "laudat", "xyz"], [])], "upos")
    assert predicted == ["NOUN", "VERB", "NOUN"]


def test_score_classes_scores_feats_and_upos_separately():
    gold = [TaggedSentence(list("abc"), ["NOUN", "ADJ", "ADV"], feats=["Case=Nom|Number=Sing", "Case=Nom", "_"])]
    scores = score_classes(gold, ["NOUN|Case=Nom", "NOUN|Case=Nom", "ADP|_"], "feats")
    assert (scores["accuracy"], scores["upos_accuracy"]) == (2 / 3, 1 / 3)
    assert list(scores["by_tag"]) == ["ADJ", "ADP", "ADV", "NOUN"]
