"""The caveats that accompany a tagger's score in the console, the report and the model card."""

from typing import Any


def describe_failure(scores: dict[str, Any]) -> str | None:
    if not scores.get("below_baseline"):
        return None
    return (
        f"The tagger is a failure: it gets {scores['dev_accuracy']:.2%} on the dev set, "
        f"and the most frequent tag gets {scores['dev_baseline_accuracy']:.2%}."
    )


def describe_raw_score(scores: dict[str, Any]) -> str:
    if "raw_accuracy" not in scores:
        return "not scored on raw text, which running the search again under its name adds"
    return f"{scores['raw_accuracy']:.2%} on raw text"


def describe_overlap(scores: dict[str, Any]) -> str | None:
    """Describe the overlap of the pretraining text with the test set. None if there is known to be none."""
    if "pretraining_overlap" not in scores:
        return None
    if not (overlap := scores["pretraining_overlap"]):
        return "The model's pretraining text is unknown, and may include the test sentences."
    notes = []
    if overlap["seen_sentences"]:
        notes.append("The model was pretrained on {seen_sentences:,} of the {test_sentences:,} test sentences.")
        if overlap["unseen_words"]:
            notes.append("On the others it gets {unseen_accuracy:.2%} of {unseen_words:,} words.")
    if not overlap["is_training_text_known"]:
        notes.append("Part of the pretraining text is unknown, and may include test sentences.")
    return " ".join(notes).format(**overlap) or None
