"""The result of `stichos plan`."""

from typing import TypedDict

from stichos.dashboards.formatting import format_count, format_duration
from stichos.search.config.space import Params
from stichos.search.results.console import format_rows, format_settings


class Preview(TypedDict):
    device: str
    trials: int
    concurrent_trials: int
    trial_budget: dict[str, float]
    searched: list[str]
    params: Params
    """The first trial of a search within `minutes`, or else a setting of median speed."""
    vocab_size: int
    parameter_count: int
    parameter_count_range: list[int]
    corpus_tokens: int
    is_corpus_estimated: bool
    tokens: int
    epochs: float
    worker_memory_bytes: int
    disk_bytes: int
    stage_seconds: dict[str, float]


def format_preview(preview: Preview) -> str:
    budget = " or ".join(
        format_duration(limit * 60) if unit == "minutes" else f"{format_count(limit) if limit > 1e3 else limit} {unit}"
        for unit, limit in preview["trial_budget"].items()
    )
    smallest, largest = map(format_count, preview["parameter_count_range"])
    corpus = f"{format_count(preview['corpus_tokens'])} tokens, in a vocabulary of {preview['vocab_size']:,}"
    stages = preview["stage_seconds"]
    return format_rows(
        [
            ("Device", preview["device"]),
            ("Corpus", corpus + (" (estimated)" if preview["is_corpus_estimated"] else "")),
            ("Trials", f"up to {preview['trials']}, {preview['concurrent_trials']} at a time, each of up to {budget}"),
            (
                "Models",
                f"{smallest} to {largest} parameters; probably about {format_count(preview['parameter_count'])}",
            ),
            ("", ", ".join(format_settings(preview["params"], preview["searched"]))),
            ("Passes", f"{preview['epochs']:.3g} over the corpus, or {format_count(preview['tokens'])} tokens"),
            ("Memory", f"{preview['worker_memory_bytes'] / 1e9:.1f} GB for each worker"),
            ("Disk", f"{preview['disk_bytes'] / 1e9:.2f} GB"),
            ("Time", format_duration(sum(stages.values()))),
            *(("", f"{stage:<11}{format_duration(seconds):>8}") for stage, seconds in stages.items()),
        ]
    )
