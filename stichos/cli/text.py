"""The `text` command."""

import sys
from typing import Annotated

import typer

from stichos.cli.options import EncodingOption, PathArguments, create_language_option
from stichos.data_prep.config import DataConfig, Language
from stichos.data_prep.errors import SkippedFile, format_skipped_files
from stichos.search.cli import JsonFlag, format_json


def run_text_command(
    paths: PathArguments,
    language: Annotated[Language, create_language_option("It selects the text rules.")] = "grc",
    encoding: EncodingOption = "utf-8",
    lowercase: Annotated[bool, typer.Option("--lowercase", help="Fold case.")] = False,
    strip_accents: Annotated[bool, typer.Option("--strip-accents", help="Remove accents and breathings.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print the cleaned sentences of corpus files, one per line."""
    from stichos.data_prep.corpus.loading import read_sentences

    config = DataConfig.from_arguments(
        corpus=paths, language=language, encoding=encoding, lowercase=lowercase, strip_accents=strip_accents
    )
    skipped_files: list[SkippedFile] = []
    batches = read_sentences(config, skipped_files)
    if as_json:
        print(format_json([sentence for batch in batches for sentence in batch]))
    else:
        sys.stdout.writelines("\n".join(batch) + "\n" for batch in batches)
    for line in format_skipped_files(skipped_files, max_listed=None):
        print(line, file=sys.stderr)
