"""Evaluates a tagger on a treebank. `predicted` has one class per word, concatenated over the sentences."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stichos.data_prep.config import Label
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.parallel import batch_by_size
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.text.segmentation import split_sentences
from stichos.data_prep.treebanks.labels import get_class_names, parse_class_name
from stichos.data_prep.treebanks.loading import Treebank
from stichos.trainables.job import ClassificationScores, TaggerErrorAnalysis, TaggerScores
from stichos.trainables.models.checkpoint import TextSettings
from stichos.trainables.models.roberta import TokenClassifier
from stichos.trainables.tagging.inference import get_batch_word_count, load_tagger, predict_classes

# The class of a gold word that the tagger's word segmentation does not produce.
UNALIGNED = ""
_MAX_SAMPLES, _MAX_SAMPLE_WORDS, _PREFERRED_SAMPLE_LENGTHS = 8, 63, range(5, 21)
_PREFERRED_EXAMPLE_WORDS = 8


def _pair_values(
    sentences: list[TaggedSentence], predicted: list[str], label: Label, column: Label | None = None
) -> list[tuple[str, str]]:
    """Return each word's gold and predicted value in `column`, which defaults to `label`."""
    gold = [name for sentence in sentences for name in get_class_names(sentence, label)]
    values = {name: name and getattr(parse_class_name(name, label), column or label) for name in {*gold, *predicted}}
    return [(values[expected], values[actual]) for expected, actual in zip(gold, predicted, strict=True)]


def _count_matches(pairs: Iterable[tuple[str, str]]) -> int:
    return sum(expected == actual for expected, actual in pairs)


def compute_accuracy(sentences: list[TaggedSentence], predicted: list[str], label: Label) -> float:
    return _count_matches(_pair_values(sentences, predicted, label)) / len(predicted)


def align_classes(sentences: list[TaggedSentence], words: Iterable[str], classes: Iterable[str]) -> list[str]:
    """Map the `classes` of `words`, another segmentation of the same text, to the words of `sentences`."""

    def locate_words(forms: list[str], written_parts: Iterable[str]) -> Iterator[tuple[int, str]]:
        offsets = itertools.accumulate((len("".join(part.split())) for part in written_parts), initial=0)
        return zip(offsets, ("".join(form.split()) for form in forms), strict=False)

    words = list(words)
    class_by_position = dict(zip(locate_words(words, words), classes, strict=True))
    gold_words = [word for sentence in sentences for word in sentence.words]
    gold_parts = (part for sentence in sentences for part in sentence.get_written_parts())
    return [class_by_position.get(position, UNALIGNED) for position in locate_words(gold_words, gold_parts)]


def score_classes(sentences: list[TaggedSentence], predicted: list[str], label: Label) -> ClassificationScores:
    # Imported lazily: it takes one second, and training does not need it.
    from sklearn.metrics import precision_recall_fscore_support

    pairs = _pair_values(sentences, predicted, label, "upos")
    tags = sorted(set().union(*pairs) - {UNALIGNED})
    columns = precision_recall_fscore_support(*zip(*pairs, strict=True), labels=tags, average=None, zero_division=0.0)
    return {
        "label": label,
        "accuracy": compute_accuracy(sentences, predicted, label),
        "upos_accuracy": _count_matches(pairs) / len(pairs),
        "words": len(pairs),
        "by_tag": {
            tag: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "words": int(support)}
            for tag, precision, recall, f1, support in zip(tags, *columns, strict=True)
        },
    }


def predict_baseline(train: list[TaggedSentence], sentences: list[TaggedSentence], label: Label) -> list[str]:
    """Predict each word's most frequent class in `train`, backing off to that of its longest known suffix."""

    def list_keys(word: str) -> list[tuple[str, str]]:
        return [("word", word), *(("suffix", word[-length:]) for length in (4, 3, 2, 1)), ("suffix", "")]

    pairs = (pair for sentence in train for pair in zip(sentence.words, get_class_names(sentence, label), strict=True))
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (word, name), count in Counter(pairs).items():
        for key in list_keys(word):
            counts[key][name] += count
    words = (word for sentence in sentences for word in sentence.words)
    return [next(counts[key] for key in list_keys(word) if key in counts).most_common(1)[0][0] for word in words]


def analyze_tagger_errors(
    treebank: Treebank, predicted: list[str], baseline: list[str], label: Label
) -> TaggerErrorAnalysis:
    """Return the accuracy on seen and unseen words, the UPOS confusion matrix and samples, on the test split."""
    pairs, baseline_pairs = (_pair_values(treebank.test, classes, label) for classes in (predicted, baseline))
    train_words = {word for sentence in treebank.train for word in sentence.words}
    words = [word for sentence in treebank.test for word in sentence.words]
    by_familiarity = {
        group: {
            "words": len(indices),
            "accuracy": _count_matches(pairs[index] for index in indices) / len(indices),
            "baseline_accuracy": _count_matches(baseline_pairs[index] for index in indices) / len(indices),
        }
        for group, is_seen in (("seen", True), ("unseen", False))
        if (indices := [index for index, word in enumerate(words) if (word in train_words) == is_seen])
    }
    confusion: dict[str, dict[str, int]] = {}
    for (expected, actual), count in sorted(Counter(_pair_values(treebank.test, predicted, label, "upos")).items()):
        confusion.setdefault(expected, {})[actual] = count

    rows = ([word, *pair] for word, pair in zip(words, pairs, strict=True))
    samples = [list(itertools.islice(rows, len(sentence.words))) for sentence in treebank.test]
    random.Random(0).shuffle(samples)
    # Sentences with an error sort first, and among them those of a preferred length.
    samples.sort(key=lambda rows: (all(row[1] == row[2] for row in rows), len(rows) not in _PREFERRED_SAMPLE_LENGTHS))
    samples = [sample[:_MAX_SAMPLE_WORDS] for sample in samples[:_MAX_SAMPLES]]
    return {"by_familiarity": by_familiarity, "confusion": confusion, "samples": samples}


def tag_sentences(model: TokenClassifier, settings: TextSettings, sentences: Iterable[Sequence[str]]) -> list[str]:
    batches = batch_by_size(sentences, len, get_batch_word_count(model))
    return [name for batch in batches for name in predict_classes(model, settings, batch).classes]


def tag_raw_text(model: TokenClassifier, settings: TextSettings, sentences: list[TaggedSentence]) -> list[str]:
    """Return a class for each word of `sentences`, or UNALIGNED where the tagger segments the text differently."""
    raw_sentences = split_sentences(" ".join(sentence.get_running_text() for sentence in sentences), settings.language)
    forms = [[word.form for word in settings.enclitics.split_words(words)] for words in raw_sentences]
    return align_classes(sentences, itertools.chain.from_iterable(forms), tag_sentences(model, settings, forms))


def evaluate_tagger(
    directory: Location, treebank: Treebank, device: str = "auto", pretraining: TrainingIndex | None = None
) -> TaggerScores:
    """Return the test scores, the error analysis, the baseline's accuracies and one tagged example."""
    model, settings = load_tagger(directory, device)
    test, dev, label = treebank.test, treebank.dev, settings.label
    example = min((sentence.words for sentence in test), key=lambda words: abs(len(words) - _PREFERRED_EXAMPLE_WORDS))
    predicted = tag_sentences(model, settings, (sentence.words for sentence in test))
    baseline = predict_baseline(treebank.train, test, label)
    return {
        **score_classes(test, predicted, label),
        **analyze_tagger_errors(treebank, predicted, baseline, label),
        "raw_accuracy": compute_accuracy(test, tag_raw_text(model, settings, test), label),
        "baseline_accuracy": compute_accuracy(test, baseline, label),
        "dev_raw_accuracy": compute_accuracy(dev, tag_raw_text(model, settings, dev), label),
        "dev_baseline_accuracy": compute_accuracy(dev, predict_baseline(treebank.train, dev, label), label),
        "pretraining_overlap": _measure_overlap(test, predicted, settings, pretraining),
        "example": list(map(list, zip(example, tag_sentences(model, settings, [example]), strict=True))),
    }


def _measure_overlap(
    sentences: list[TaggedSentence], predicted: list[str], settings: TextSettings, pretraining: TrainingIndex | None
) -> dict[str, Any] | None:
    if not (pretraining and pretraining.has_ngram_hashes):
        return None
    is_unseen = (~pretraining.find_seen_sentences(sentences, settings.language)).tolist()
    unseen_sentences = list(itertools.compress(sentences, is_unseen))
    word_mask = (flag for sentence, flag in zip(sentences, is_unseen, strict=True) for _ in sentence.words)
    classes = list(itertools.compress(predicted, word_mask))
    return {
        "test_sentences": len(sentences),
        "seen_sentences": len(sentences) - len(unseen_sentences),
        "unseen_words": len(classes),
        "unseen_accuracy": compute_accuracy(unseen_sentences, classes, settings.label) if unseen_sentences else None,
        "is_training_text_known": pretraining.is_complete,
    }
