"""Arguments and options that several command groups share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stichos.data_prep.languages import parse_language

PathArguments = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Files, directories, globs, archives or source names.")
]
FileArgument = Annotated[
    Path | None, typer.Argument(help="Files of any corpus format, including CoNLL-U. Default: standard input.")
]
EncodingOption = Annotated[str, typer.Option(help="The encoding of files that do not declare one.")]


def create_language_option(help: str) -> Any:
    def parse_code(code: str | None) -> str | None:
        return None if code is None else parse_language(code, "--language")

    return typer.Option(metavar="CODE", callback=parse_code, help=f"An ISO 639 code, or other. {help}")
