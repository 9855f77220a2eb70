"""The `fill`, `compare`, `score`, `author` and `cloze` commands. They validate input before they load a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import stichos  # `stichos.LanguageModel` imports torch on first access.
from stichos.cli import formatting
from stichos.cli.options import EncodingOption, FileArgument, PathArguments, create_language_option
from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.streaming import get_file_or_stdin
from stichos.data_prep.storage.files import decode_text, read_stream
from stichos.data_prep.storage.paths import check_directory_writable, check_file_replaceable, write_bytes, write_text
from stichos.data_prep.text.markup import parse_gaps, parse_variations, read_passage, strip_markup
from stichos.data_prep.text.segmentation import detect_language_by_script
from stichos.search.cli import DeviceOption, JsonFlag, format_json, stream_json_array

_MODEL_HELP = "A search's mlm directory, or the directory or Hugging Face Hub id of any masked language model."
ModelOption = Annotated[str, typer.Option("--model", metavar="DIR", help=_MODEL_HELP)]
LanguageOption = Annotated[
    Language | None, create_language_option("Default: the model's, or else by the text's script.")
]
CorpusOption = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Texts to count words in. Default: the model's training text.")
]
ContextFlag = Annotated[bool, typer.Option(help="Include the adjacent sentences in the model's input.")]


def run_fill_command(
    model: ModelOption,
    passage: Annotated[str, typer.Argument(help="Text with gaps such as [MASK] or ἀνθρ[.4-6.]; a file; or - (stdin).")],
    top: Annotated[int, typer.Option(help="The number of words to list for each gap.")] = 10,
    context: ContextFlag = True,
    language: LanguageOption = None,
    corpus: CorpusOption = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Rank whole words for each gap in a passage."""
    text = read_passage(_resolve_passage(passage))
    parse_gaps(text, language or "grc")
    language_model = stichos.LanguageModel(model, language, corpus or (), device)
    predictions = language_model.fill(text, top, context)
    gapped = parse_gaps(text, language_model.language or detect_language_by_script(strip_markup(text)))
    print(format_json(predictions) if as_json else formatting.format_gap_predictions(gapped, predictions))


def run_compare_command(
    model: ModelOption,
    passage: Annotated[str, typer.Argument(help="Text with {animal|anima}; a TEI or text file; or - (stdin).")],
    language: LanguageOption = None,
    corpus: CorpusOption = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Compare the variant readings in a passage, or at every app of a TEI edition."""
    if isinstance(source := _resolve_passage(passage), str):
        parse_variations(source)
    readings = stichos.LanguageModel(model, language, corpus or (), device).compare(source)
    print(format_json(readings) if as_json else formatting.format_readings(readings))


def run_score_command(
    model: ModelOption,
    file: FileArgument = None,
    whole_word: Annotated[bool, typer.Option("--whole-word", help="Mask all tokens of a word together.")] = False,
    list_suspects: Annotated[
        bool, typer.Option("--suspects", help="List words that are much less probable than a similar spelling.")
    ] = False,
    odds: Annotated[float, typer.Option(help="With --suspects: the minimum probability ratio.")] = 100,
    top: Annotated[int, typer.Option(help="With --suspects: the maximum number of words.")] = 100,
    language: LanguageOption = None,
    corpus: CorpusOption = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Print the log-probability of each sentence and of each word."""
    if list_suspects and whole_word:
        raise InputError("--suspects compares words of different lengths, so it excludes --whole-word. Pass only one.")
    source, language_model = get_file_or_stdin(file), stichos.LanguageModel(model, language, corpus or (), device)
    if list_suspects:
        suspects = language_model.suspects(source, odds, top)
        print(format_json(suspects) if as_json else formatting.format_suspects(suspects))
    else:
        sentences = language_model.score(source, whole_word)
        sys.stdout.writelines(stream_json_array(sentences) if as_json else formatting.stream_score_tables(sentences))


def run_author_command(
    paths: PathArguments,
    language: Annotated[Language | None, create_language_option("Required unless --model is given.")] = None,
    model: Annotated[str | None, typer.Option(metavar="DIR", help="Evaluate this model on the author.")] = None,
    files: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only files that match this glob, such as 'cicero.*'.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the curve as .png, .svg or .pdf.")] = None,
    sentences: Annotated[int, typer.Option(help="The number of sentences to evaluate the model on.")] = 2500,
    context: ContextFlag = False,
    encoding: EncodingOption = "utf-8",
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Count an author's words, estimate the unseen vocabulary, and evaluate a model on the author."""
    if plot:
        from stichos.dashboards.vocabulary_plot import PLOT_FORMATS, PLOT_SIGNATURE, render_vocabulary_plot

        if (plot_format := plot.suffix[1:].lower()) not in PLOT_FORMATS:
            raise InputError(f"--plot: {plot} has an unsupported suffix. Use .png, .svg or .pdf.")
        check_file_replaceable(plot, PLOT_SIGNATURE.encode(), "--plot")
        check_directory_writable(plot.parent)
    if model:
        language_model = stichos.LanguageModel(model, language, device=device)
        result = language_model.author(paths, files or (), sentences, context, encoding)
    elif language:
        from stichos.philology.vocabulary import compute_vocabulary_statistics, read_author

        result = compute_vocabulary_statistics(read_author(paths, files or (), language, encoding)[1].concordance)
    else:
        raise InputError("--language is required without --model. Pass an ISO 639 code, such as grc or la.")
    print(format_json(result) if as_json else formatting.format_author_result(result))
    if plot:
        check_file_replaceable(plot, PLOT_SIGNATURE.encode(), "--plot")  # It may have changed during the evaluation.
        write_bytes(plot, render_vocabulary_plot(result, plot_format))


def run_cloze_command(
    model: ModelOption,
    file: FileArgument = None,
    count: Annotated[int, typer.Option(help="The number of exercises.")] = 10,
    choices: Annotated[int, typer.Option(help="The number of choices per exercise.")] = 4,
    seed: Annotated[int, typer.Option(help="The random seed that selects the exercises.")] = 0,
    key_file: Annotated[
        Path | None, typer.Option("--key", metavar="FILE", help="A new file for the answer key. Default: print it.")
    ] = None,
    language: LanguageOption = None,
    corpus: CorpusOption = None,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Generate exercises from a text, with the model's predictions as distractors."""
    _check_key_file(key_file)
    source = get_file_or_stdin(file)
    exercises = stichos.LanguageModel(model, language, corpus or (), device).cloze(source, count, choices, seed)
    worksheet, answer_key = formatting.format_exercises(exercises)
    if key_file:
        _check_key_file(key_file)
        write_text(key_file, answer_key + "\n")
    print(format_json(exercises) if as_json else worksheet if key_file else f"{worksheet}\n\n{answer_key}")


def _check_key_file(key_file: Path | None) -> None:
    if key_file and key_file.exists():
        raise InputError(f"--key: {key_file} exists. Pass a new file name.")


def _resolve_passage(argument: str) -> str | Path:
    if argument == "-":
        return decode_text(read_stream(Path("the input"), sys.stdin.buffer), "the input")
    is_file_name = argument.lower().endswith((".xml", ".tei", ".txt")) and not {"[", "{"} & set(argument)
    return Path(argument) if is_file_name or Path(argument).is_file() else argument
