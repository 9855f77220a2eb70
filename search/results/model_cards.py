"""Writes a model card into each export. Cards get published, so they contain names but no paths."""

from pathlib import PurePath
from typing import Any

from stichos.dashboards.model_card import DataCredit, render_model_card
from stichos.data_prep.config import Language
from stichos.data_prep.dataset.statistics import CorpusStatistics
from stichos.data_prep.readers.sources import find_licence
from stichos.data_prep.storage.paths import Location, parse_location, read_json, write_text
from stichos.data_prep.treebanks.loading import Treebank
from stichos.search.config.schema import Config
from stichos.search.layout import MLM_EXPORT, MODEL_CARD_FILE, TAGGER_EXPORT, SearchLayout
from stichos.search.results.summary import Summary
from stichos.search.state.records import RunRecord
from stichos.trainables.models.source import is_hub_id


def write_search_cards(
    layout: SearchLayout, config: Config, summary: Summary, treebank: Treebank | None, tagger: RunRecord | None
) -> None:
    sizes = [""] * len(config.data.corpus)
    if layout.corpus_statistics.exists():
        statistics = CorpusStatistics.from_file(layout.corpus_statistics)
        sizes = [f"{source.words:,} words" for source in statistics.sources]
    credits = [
        DataCredit(PurePath(entry).name, "Pretraining", size, find_licence(entry))
        for entry, size in zip(config.data.corpus, sizes, strict=True)
    ]
    header = {"name": layout.root.name, "language": config.data.language, "start": _get_model_name(config.start_from)}
    settings = summary["best"]["params"] | config.data.model_dump(include={"lowercase", "strip_accents", "deduplicate"})
    settings |= {"seed": config.seed, "tokens in the final training": f"{summary['final']['tokens']:,}"}
    _write_card(
        layout.mlm,
        MLM_EXPORT,
        credits,
        settings=settings,
        loss=summary["best"]["val_loss"],
        unigram_loss=summary["unigram_loss"],
        has_learned=summary["learned_from_context"],
        **header,
    )
    if treebank and tagger:
        credits += _list_treebank_credits(config.data.treebank, treebank)
        _write_tagger_card(layout.tagger, tagger, credits, config.seed, **header)


def write_standalone_card(
    directory: Location,
    tagger: RunRecord,
    treebank_entries: list[str],
    treebank: Treebank,
    language: Language,
    start_from: str,
    seed: int,
) -> None:
    credits, start = _list_treebank_credits(treebank_entries, treebank), _get_model_name(start_from)
    _write_tagger_card(directory, tagger, credits, seed, name=directory.name, language=language, start=start)


def _list_treebank_credits(entries: list[str], treebank: Treebank) -> list[DataCredit]:
    return [
        DataCredit(
            PurePath(entry).name,
            "Training, dev and test" if counts.test else "Training",
            f"{counts.train + counts.dev + counts.test:,} sentences",
            find_licence(entry),
        )
        for entry, counts in zip(entries, treebank.counts, strict=True)
    ]


def _get_model_name(start_from: str | None) -> str | None:
    """Return a Hub name unchanged. For a directory, return its name, prefixed with its search's name if it has one."""
    if not start_from or is_hub_id(start_from):
        return start_from
    directory = parse_location(start_from)
    is_in_search = SearchLayout(directory.parent).state.is_file()
    return f"{directory.parent.name}/{directory.name}" if is_in_search else directory.name


def _write_tagger_card(
    directory: Location, run: RunRecord, credits: list[DataCredit], seed: int, **header: Any
) -> None:
    variables = {"scores": run.scores, "dev_accuracy": run.best_score, "settings": run.params | {"seed": seed}}
    _write_card(directory, TAGGER_EXPORT, credits, **variables, **header)


def _write_card(directory: Location, kind: str, credits: list[DataCredit], **variables: Any) -> None:
    # An existing card may have the user's edits. Exporting another model deletes it first.
    if not (card := directory / MODEL_CARD_FILE).exists():
        model_config = read_json(directory / "config.json")
        write_text(card, render_model_card(kind, credits, model_config=model_config, **variables))
