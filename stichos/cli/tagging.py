"""The `finetune`, `tag` and `evaluate` commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stichos.cli.formatting import format_tagger_scores
from stichos.cli.options import FileArgument, create_language_option
from stichos.conllu_writer import TaggedWord
from stichos.data_prep.config import Language
from stichos.data_prep.readers.streaming import get_file_or_stdin
from stichos.data_prep.storage.paths import parse_location
from stichos.search.cli import DeviceOption, JsonFlag, format_json, stream_json_array
from stichos.tagger import Tagger

TaggerOption = Annotated[str, typer.Option("--model", metavar="DIR", help="A tagger directory.")]


def run_finetune_command(
    model: Annotated[str, typer.Option(metavar="DIR", help="A model directory or a Hugging Face Hub id.")],
    treebank: Annotated[list[str], typer.Option(metavar="DIR", help="A treebank's path or name. May be repeated.")],
    output: Annotated[str, typer.Option(metavar="DIR", help="A new directory for the tagger.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="seed, and keys such as tagger.label=feats.")
    ] = None,
    language: Annotated[
        Language | None, create_language_option("Default: the model's, or else the treebank's.")
    ] = None,
    runs: Annotated[str, typer.Option(metavar="DIR", help="The directory of the MLflow store to log to.")] = "runs",
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Fine-tune a tagger from any RoBERTa or BERT, and score it on the treebank's test set."""
    from stichos.search.config.loader import load_finetune_config
    from stichos.search.signals import handle_stop_signals

    config = load_finetune_config(overrides or [])
    with handle_stop_signals("Stopping the fine-tuning. It cannot be resumed: the same command restarts it."):
        from stichos.search.results.console import format_finetune_result
        from stichos.search.stages.finetune import run_finetune

        result = run_finetune(model, treebank, language, config, parse_location(output), parse_location(runs), device)
    print(format_json(result) if as_json else format_finetune_result(result))


def run_tag_command(
    model: TaggerOption, file: FileArgument = None, device: DeviceOption = "auto", as_json: JsonFlag = False
) -> None:
    """Tag text, and print CoNLL-U with a confidence for each word."""
    tagger, source = Tagger(model, device), get_file_or_stdin(file)
    sys.stdout.writelines(stream_json_array(map(_to_dicts, tagger.tag(source))) if as_json else tagger.conllu(source))


def run_evaluate_command(
    model: TaggerOption,
    file: Annotated[Path, typer.Argument(help="A CoNLL-U file with gold tags.")],
    raw: Annotated[bool, typer.Option("--raw", help="Use the tagger's word segmentation, not the file's.")] = False,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Score a tagger against a CoNLL-U file."""
    scores = Tagger(model, device).evaluate(file, raw)
    print(format_json(scores) if as_json else format_tagger_scores(scores, raw))


def _to_dicts(sentence: list[TaggedWord]) -> list[dict[str, object]]:
    return [{name: value for name, value in word._asdict().items() if value is not None} for word in sentence]
