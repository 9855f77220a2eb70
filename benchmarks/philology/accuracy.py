"""Measure how often a model prefers the editor's reading in an apparatus, or detects a word with one wrong letter."""

import argparse
import itertools
import math
import random
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stichos import LanguageModel
from stichos.data_prep.config import Language
from stichos.data_prep.corpus.concordance import to_canonical_forms
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.readers.apparatus import read_apparatus
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.readers.streaming import stream_sentences
from stichos.data_prep.storage.files import InputFile
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.text.folding import fold_word
from stichos.data_prep.text.segmentation import Word, detect_language_by_script, join_words

ALPHABETS = {"grc": "αβγδεζηθικλμνξοπρστυφχψω", "la": "abcdefghilmnopqrstux"}
SENTENCE_COUNT = 300
# In words, including punctuation.
SENTENCE_LENGTHS = range(8, 31)


def compute_top1_credit(scores: Sequence[float], expected_index: int) -> float:
    """Return 1/n if `expected_index` is one of the n highest scores that tie, and 0 otherwise."""
    best_indices = [index for index, score in enumerate(scores) if math.isclose(score, max(scores), abs_tol=1e-6)]
    return (expected_index in best_indices) / len(best_indices)


def load_word_counts(training_index: TrainingIndex) -> dict[str, int]:
    return dict(zip(*training_index.word_counts.to_pydict().values(), strict=True))


def compute_baseline_scores(candidates: list[tuple[str, ...]], word_counts: dict[str, int]) -> dict[str, list[float]]:
    """Return each baseline's scores for `candidates`. An omission gets the mean log frequency of the others."""
    log_counts = [[math.log(word_counts.get(word, 0) + 0.5) for word in words] for words in candidates]
    mean_log_count = statistics.fmean(itertools.chain(*log_counts))
    return {
        "frequency": [statistics.fmean(values or [mean_log_count]) for values in log_counts],
        "shorter": [-len(fold_word("".join(words))) for words in candidates],
        "random": [0] * len(candidates),
    }


def classify_lemma_length(candidates: list[tuple[str, ...]], lemma_index: int) -> str:
    lengths = [len(words) for words in candidates]
    lemma_length = lengths.pop(lemma_index)
    return "longer" if lemma_length > min(lengths) else "shorter" if lemma_length < max(lengths) else "of equal length"


def evaluate_readings(model: LanguageModel, index: TrainingIndex, language: Language, files: list[Path]) -> None:
    word_counts, credits_by_group = load_word_counts(index), defaultdict(list)
    for file in files:
        entries, _ = read_apparatus(InputFile(file, file.read_bytes()), ReaderOptions(language))
        reading_groups = itertools.groupby(model.compare(file), lambda reading: reading["place"])
        for entry, (_, reading_group) in zip(entries, reading_groups, strict=True):
            # Readings with the same words are merged. The lemma is sorted last, so that it replaces its duplicates.
            readings = sorted(reading_group, key=lambda reading: reading["is_lemma"])
            by_words = {tuple(to_canonical_forms([reading["text"]], language)[0]): reading for reading in readings}
            if len(by_words) < 2 or not readings[-1]["is_lemma"]:
                continue
            candidates, lemma_index = list(by_words), list(by_words.values()).index(readings[-1])
            scores = {"model": [reading["log_prob"] for reading in by_words.values()]}
            scores |= compute_baseline_scores(candidates, word_counts)
            credits = {method: compute_top1_credit(values, lemma_index) for method, values in scores.items()}
            before, after = to_canonical_forms([entry.variation.before, entry.variation.after], language)
            if index.contains_words([*before[-3:], *candidates[lemma_index], *after[:3]]):
                groups = ["all", "seen in training"]
            else:
                groups = ["all", "unseen", f"unseen, lemma {classify_lemma_length(candidates, lemma_index)}"]
            for group in groups:
                credits_by_group[group].append(credits)
    for group, rows in sorted(credits_by_group.items()):
        accuracies = (f"{method} {statistics.fmean(row[method] for row in rows):.1%}" for method in rows[0])
        print(f"{group}: {len(rows):,} entries;", ", ".join(accuracies))


def iterate_substitutions(words: list[Word], language: Language, rng: random.Random) -> Iterator[tuple[int, str]]:
    """Yield the word index and new form of each one-letter substitution in words of 3+ letters, in random order."""
    word_indices = [index for index, word in enumerate(words) if word.form.isalpha() and len(word.form) >= 3]
    for word_index in rng.sample(word_indices, len(word_indices)):
        letters = unicodedata.normalize("NFD", words[word_index].form)
        offsets = [offset for offset, letter in enumerate(letters) if letter.islower()]
        substitutions = list(itertools.product(offsets, ALPHABETS[language]))
        for offset, letter in rng.sample(substitutions, len(substitutions)):
            if fold_word(letter) != fold_word(letters[offset]):
                yield word_index, unicodedata.normalize("NFC", letters[:offset] + letter + letters[offset + 1 :])


def sample_unseen_sentences(
    index: TrainingIndex, language: Language, files: list[Path], rng: random.Random
) -> list[list[Word]]:
    sentences = [
        sentence.words
        for file in files
        for sentence in stream_sentences(file, language, EncliticSplitter())
        if len(sentence.words) in SENTENCE_LENGTHS and detect_language_by_script(join_words(sentence.words)) == language
    ]
    rng.shuffle(sentences)
    unseen = (
        words for words in sentences if not index.contains_words(to_canonical_forms([join_words(words)], language)[0])
    )
    return list(itertools.islice(unseen, SENTENCE_COUNT))


def evaluate_suspects(model: LanguageModel, index: TrainingIndex, language: Language, files: list[Path]) -> None:
    word_counts, rng = load_word_counts(index), random.Random(0)

    def get_count(form: str) -> float:
        return min((word_counts.get(word, 0) for word in to_canonical_forms([form], language)[0]), default=math.inf)

    sentences = sample_unseen_sentences(index, language, files, rng)
    false_positive_count = sum(len(model.suspects(join_words(words))) for words in sentences)
    word_count = sum(word.form.isalpha() for words in sentences for word in words)
    print(f"Unmodified text: {false_positive_count} suspects in {word_count:,} words")
    for label, must_be_attested in (("Any substitution", False), ("Substitution that gives an attested word", True)):
        outcomes = []
        for words in sentences:
            for word_index, form in iterate_substitutions(words, language, rng):
                if must_be_attested and not get_count(form):
                    continue
                corrupted = [*words[:word_index], words[word_index]._replace(form=form), *words[word_index + 1 :]]
                offset = sum(len(word.form) + word.space_after for word in corrupted[:word_index])
                suspect_offsets = [suspect["start"] for suspect in model.suspects(join_words(corrupted))]
                baseline_credit = compute_top1_credit([-get_count(word.form) for word in corrupted], word_index)
                outcomes.append((suspect_offsets[:1] == [offset], offset in suspect_offsets, baseline_credit))
                break
        top1, recall, baseline = map(statistics.fmean, zip(*outcomes, strict=True))
        print(f"{label}, {len(outcomes)} sentences: top 1 {top1:.1%}, recall {recall:.1%}; rarest word {baseline:.1%}")


def main() -> None:
    benchmarks = {"apparatus": evaluate_readings, "suspects": evaluate_suspects}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("model", type=Path, help="A search's mlm directory.")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    model = LanguageModel(arguments.model)
    assert model.language
    benchmarks[arguments.benchmark](model, TrainingIndex(arguments.model), model.language, arguments.files)


if __name__ == "__main__":
    main()
