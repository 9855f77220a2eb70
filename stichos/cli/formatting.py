"""Formats command results as plain text. The `format_` functions add no trailing newline."""

import itertools
import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from stichos.data_prep.text.markup import GappedPassage
from stichos.data_prep.text.tables import format_table

Result = Mapping[str, Any]

_EXCERPT_CONTEXT_WORDS = 4
_MAX_DECIMAL_ODDS = 990_000
_EVALUATION_ROWS = [
    ("Right at the first guess", "{top_1:.1%}"),
    ("  by word frequency alone", "{baseline_top_1:.1%}"),
    ("Right within ten guesses", "{top_10:.1%}"),
    ("  by word frequency alone", "{baseline_top_10:.1%}"),
    ("OOV threshold (SD)", "{oov_threshold[mean]:.0f} ({oov_threshold[sd]:.0f})"),
    ("Unseen-word threshold (SD)", "{unseen_word_threshold[mean]:.0f} ({unseen_word_threshold[sd]:.0f})"),
    ("Guesses to read for 95%", "{predictions_to_read[for_95]:,}"),
    ("  the true word is among them", "{true_word_among_them[for_95]:.1%}"),
    ("Guesses to read for 99%", "{predictions_to_read[for_99]:,}"),
    ("  the true word is among them ", "{true_word_among_them[for_99]:.1%}"),  # The space sets the column width.
]
_LEAKAGE_WARNING = (
    "\n\nNot all of the model's training text is known, so it may have seen these sentences, which raises its scores."
    "\nA Stichos model's sentences can be checked only in its search's directory, as runs/NAME/mlm."
)


def format_tagger_scores(scores: Result, is_raw: bool) -> str:
    summary = f"accuracy {scores['accuracy']:.4f}"
    if scores["label"] != "upos":
        summary += f" for {scores['label'].upper()}, {scores['upos_accuracy']:.4f} for UPOS,"
    summary += f" on {scores['words']:,} words" + ("" if is_raw else f"; {scores['raw_accuracy']:.4f} on raw text")
    lines = [summary, "", f"{'tag':<8}{'precision':>10}{'recall':>8}{'f1':>8}{'words':>8}"]
    for tag, row in scores["by_tag"].items():
        lines.append(f"{tag:<8}{row['precision']:>10.4f}{row['recall']:>8.4f}{row['f1']:>8.4f}{row['words']:>8}")
    return "\n".join(lines)


def format_gap_predictions(passage: GappedPassage, predictions: Sequence[Result]) -> str:
    groups = itertools.groupby(predictions, lambda prediction: prediction["gap"])
    rows_by_gap = {number: list(map(_format_candidate, group)) for number, group in groups}
    tables = []
    for number, gap_indices in enumerate(passage.adjacent_gaps, start=1):
        heading = f"Gap {number}: " + " ".join(str(passage.gaps[index]) for index in gap_indices)
        header, rows = [heading, "probability", "in corpus"], rows_by_gap.get(number)
        tables.append(format_table([header, *rows]) if rows else f"{heading}\nNo word was found.")
    return "\n\n".join(tables)


def format_readings(readings: Sequence[Result]) -> str:
    tables = []
    for number, group in itertools.groupby(readings, lambda reading: reading["place"]):
        rows = []
        for reading in group:
            sources = ["(lemma)"] * reading.get("is_lemma", False) + reading.get("witnesses", [])
            rows.append([*_format_candidate(reading), " ".join(sources)])
        heading = f"Place {number}" + (f", line {reading['line']}" if "line" in reading else "")
        tables.append(format_table([[heading, "probability", "in corpus", ""], *rows], left_aligned=(0, 3)))
    return "\n\n".join(tables)


def stream_score_tables(sentences: Iterable[Result]) -> Iterator[str]:
    for index, sentence in enumerate(sentences):
        entries = [*sentence["words"], {**sentence, "text": "(sentence)"}]
        rows = [[entry["text"], f"{math.exp(entry['log_prob']):.3g}", f"{entry['log_prob']:.2f}"] for entry in entries]
        table = format_table([["", "probability", "log"], *rows])
        yield ("\n" if index else "") + f"{sentence['text']}\n{table}\n"


def format_suspects(suspects: Sequence[Result]) -> str:
    rows = [
        [str(word["sentence"]), word["text"], word["suggestion"], _format_odds(word["log_odds"]), _format_excerpt(word)]
        for word in suspects
    ]
    header = ["sentence", "word", "likelier", "odds", ""]
    return format_table([header, *rows], left_aligned=(1, 2, 4)) if rows else "No word is suspect."


def format_exercises(exercises: Sequence[Result]) -> tuple[str, str]:
    """Return the worksheet and the answer key."""
    questions, answers = [], ["Key"]
    for number, exercise in enumerate(exercises, start=1):
        letter_by_choice = dict(zip(exercise["choices"], string.ascii_lowercase, strict=False))
        choices = "   ".join(f"({letter}) {choice}" for choice, letter in letter_by_choice.items())
        questions.append(f"{number}. {exercise['text']}\n   {choices}")
        answers.append(f"{number}. ({letter_by_choice[exercise['answer']]}) {exercise['answer']}")
    return "\n\n".join(questions), "\n".join(answers)


def format_author_result(result: Result) -> str:
    totals = [
        ["Words", _format_count(result["words"])],
        ["Different words", _format_count(result["distinct_words"])],
        ["Words seen once (hapaxes)", _format_count(result["hapaxes"])],
        ["Probability that the next word is new (Good-Turing)", f"{result['good_turing']:.4f}"],
    ]
    spectrum = [
        ["Times seen", "words"],
        *([str(row["occurrences"]), _format_count(row["words"])] for row in reversed(result["frequencies"])),
        ["never (by the curve)", _format_count(result["curve"] and result["curve"]["unseen_words"])],
    ]
    text = f"{format_table(totals)}\n\n{format_table(spectrum)}"
    return f"{text}\n\n{_format_evaluation(result['evaluation'])}" if "evaluation" in result else text


def _format_evaluation(evaluation: Result) -> str:
    subsets = evaluation["with_filter"], evaluation["without_filter"]
    rows = [
        ["One word masked", "Cook's filter", "no filter"],
        ["Sentences", *(_format_count(subset["sentences"]) for subset in subsets)],
        ["Left out, as trained on", *(_format_count(subset["trained_on"], "unknown") for subset in subsets)],
    ]
    for label, template in _EVALUATION_ROWS:
        rows.append([label, *(template.format(**subset) if subset["sentences"] else "–" for subset in subsets)])
    return format_table(rows) + ("" if evaluation["is_training_text_known"] else _LEAKAGE_WARNING)


def _format_candidate(entry: Result) -> list[str]:
    return [entry["text"] or "(omitted)", _format_percent(entry["log_prob"]), _format_count(entry["frequency"])]


def _format_percent(log_prob: float) -> str:
    if (percent := 100 * math.exp(log_prob)) < 0.01:
        return "<0.01%"
    return ">99.9%" if 99.9 < percent < 100 else f"{percent:.{1 if percent >= 1 else 2}f}%"


def _format_count(count: int | None, placeholder: str = "–") -> str:
    return placeholder if count is None else f"{count:,}"


def _format_odds(log_odds: float) -> str:
    if log_odds >= math.log(_MAX_DECIMAL_ODDS):
        return f"1e{log_odds / math.log(10):.0f}"
    return f"{float(f'{math.exp(log_odds):.2g}'):,g}"


def _format_excerpt(suspect: Result) -> str:
    context, start = suspect["context"], suspect["start"]
    before, after = context[:start].split(" "), context[start:].split(" ")
    return " ".join(before[-_EXCERPT_CONTEXT_WORDS - 1 :]) + " ".join(after[: _EXCERPT_CONTEXT_WORDS + 1])
