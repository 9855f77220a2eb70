"""The public API for running and loading searches. It imports neither Ray nor MLflow."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from stichos.data_prep.errors import InputError, make_damaged_file_error
from stichos.data_prep.storage.paths import Location, parse_location, resolve_location
from stichos.search.layout import MLM_EXPORT, PACKAGE_DIRECTORY, TAGGER_EXPORT
from stichos.search.results.status import SearchStatus, StoredSearch, read_search
from stichos.search.results.summary import Summary, build_trial_row
from stichos.search.state.records import Stage
from stichos.search.state.search_directory import has_model_files

if TYPE_CHECKING:
    from stichos.language_model import LanguageModel
    from stichos.tagger import Tagger

# -P keeps the working directory, whose files could shadow modules, off the import path.
_CHILD_ARGUMENTS = ("-P", "-m", "stichos.cli.child_process")
_POLL_INTERVAL_SECONDS = 0.1
_ERROR_PREFIX = "error: "
_INPUT_ERROR_STATUS = 2
_INTERRUPT_STATUSES = (128 + signal.SIGINT, -signal.SIGINT)
_MAX_ERROR_LINES = 30


@dataclass(frozen=True)
class SearchResult:
    """A search at the time that it was loaded. A path is None if the search has not written that result."""

    directory: Location
    status: str
    """`running`, `dead`, `stopped`, `failed` or `finished`."""
    val_loss: float | None
    word_loss: float | None
    tagger_accuracy: float | None
    summary: Summary | None = field(repr=False)
    """The content of summary.json. None unless the search has finished."""
    trials: list[dict[str, Any]] = field(repr=False)
    """One row per trial, with its settings. `pandas.DataFrame` accepts the list."""
    mlm_directory: Location | None = field(repr=False)
    tagger_directory: Location | None = field(repr=False)
    report_file: Location | None = field(repr=False)

    def load_language_model(self, device: str = "auto") -> "LanguageModel":
        from stichos.language_model import LanguageModel

        return LanguageModel(self._require_model(self.mlm_directory, "language model"), device=device)

    def load_tagger(self, device: str = "auto") -> "Tagger":
        from stichos.tagger import Tagger

        if self.summary and not self.summary["tagger"]:
            raise InputError(f"{self.directory} has no tagger. Run the search with data.treebank set.")
        return Tagger(self._require_model(self.tagger_directory, "tagger"), device)

    def _require_model(self, model_directory: Location | None, kind: str) -> Location:
        if not model_directory:
            remedy = "Load it again later" if self.status == SearchStatus.RUNNING else "Run it again with the same name"
            raise InputError(f"{self.directory} has no {kind}, and its status is {self.status}. {remedy}.")
        return model_directory


def load_search(directory: str | os.PathLike[str] | Location) -> SearchResult:
    """Read the search in `directory`, whatever its status, without changing it. Raises InputError if there is none."""
    stored = read_search(resolve_location(parse_location(directory)))
    overview, layout, exports = stored.overview, stored.directory.layout, stored.directory.state.exports
    return SearchResult(
        directory=layout.root,
        status=overview.status.value,
        val_loss=overview.val_loss,
        word_loss=overview.word_loss,
        tagger_accuracy=overview.tagger_accuracy,
        summary=stored.summary,
        trials=_read_trials(stored),
        mlm_directory=layout.mlm if MLM_EXPORT in exports and has_model_files(layout.mlm) else None,
        tagger_directory=layout.tagger if TAGGER_EXPORT in exports and has_model_files(layout.tagger) else None,
        report_file=layout.report if layout.report.is_file() else None,
    )


def run_search(*arguments: str | os.PathLike[str] | Mapping[str, Any], **settings: Any) -> SearchResult:
    """Run `stichos search` with `arguments`, and return the finished search. Progress goes to `sys.stderr`.

    A mapping or a keyword argument gives overrides, whose values may be paths, lists, mappings or None:

        run_search("latin-cpu", "search.trials=20", {"data.corpus": [Path("a"), Path("b")]}, name="first")

    The search runs in a child process, so it needs no `__main__` guard and is independent of the caller's Ray and
    MLflow. Invalid input raises InputError, and any other failure RuntimeError. Ctrl-C stops the search, and then
    raises KeyboardInterrupt. A call with the same `name` resumes it.
    """
    summary = json.loads(_run_command(["search", "--json", "--", *_format_arguments(arguments, settings)]))
    return load_search(summary["folder"])


def _read_trials(stored: StoredSearch) -> list[dict[str, Any]]:
    if stored.summary and (file := stored.directory.layout.trials).is_file():
        try:
            return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read().to_pylist()
        except (OSError, pa.ArrowException) as error:
            raise make_damaged_file_error(file, error) from error
    trials = stored.directory.journal.list_runs(Stage.TRIAL)
    return [build_trial_row(stored.directory, trial, None) for trial in trials]


def _format_arguments(arguments: Iterable[object], settings: Mapping[str, Any]) -> Iterator[str]:
    for argument in (*arguments, settings):
        if isinstance(argument, Mapping):
            yield from (f"{key}={_format_value(value)}" for key, value in _flatten_sections(argument))
        elif isinstance(argument, str | os.PathLike):
            yield os.fspath(argument)
        elif isinstance(argument, list | tuple):
            yield from _format_arguments(argument, {})
        else:
            raise InputError(f"the argument {argument!r} is not a string, a path or a mapping. Pass 'KEY=VALUE'.")


def _flatten_sections(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """`data={...}` would replace the earlier `data.KEY` overrides. Deeper mappings, such as a space, stay whole."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in str(key):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            yield key, value


def _format_value(value: object) -> str:
    if isinstance(value, os.PathLike):
        # Without the prefix, a path such as `[old] texts` or `null` would be parsed as YAML.
        path = os.fspath(value)
        return f"./{path}" if path.startswith(("[", "{")) or path.lower() in ("null", "none") else path
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool | Iterable):
        return json.dumps(value, ensure_ascii=False, default=_convert_to_json_type)
    return str(value)


def _convert_to_json_type(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(value) if isinstance(value, Iterable) else str(value)


def _run_command(arguments: list[str]) -> bytes:
    """Return the standard output of `stichos ARGUMENTS`."""
    # Files instead of pipes: Ray's processes inherit them, and can outlive a killed driver.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        command, log = [sys.executable, *_CHILD_ARGUMENTS], _LogForwarder(stderr)
        process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=_build_child_environment()
        )
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # The exit status and the log explain an early exit.
                # Not on the command line, because a list of paths can exceed its size limit.
                process.stdin.write(json.dumps(arguments).encode() + b"\n")
            log.forward_until_exit(process)
        except BaseException:
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n")  # A forked process may hold the pipe open, so closing it is not enough.
            process.stdin.close()
            log.forward_until_exit(process)
            raise
        process.stdin.close()
        _check_exit_status(process.returncode, log.lines)
        stdout.seek(0)
        return stdout.read()


def _build_child_environment() -> dict[str, str]:
    # Jupyter sets FORCE_COLOR, which would turn the progress lines into a table of terminal control codes.
    environment = {name: value for name, value in os.environ.items() if name != "FORCE_COLOR"}
    if (import_root := PACKAGE_DIRECTORY.parent).name not in ("site-packages", "dist-packages"):
        # The caller may have found a checkout through its own `sys.path`.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(import_root), os.environ.get("PYTHONPATH")]))
    return environment | {"PYTHONIOENCODING": "utf-8"}


class _LogForwarder:
    """Copies a child's log to `sys.stderr`, which a notebook displays, unlike the inherited file descriptor."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor, self._offset = file.fileno(), 0
        self.lines: list[str] = []

    def forward_until_exit(self, process: "subprocess.Popen[bytes]") -> None:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL_SECONDS)
            # `pread` leaves the file offset, which the child shares, unchanged.
            content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._offset, self._offset)
            if process.returncode is None:
                content = content[: content.rfind(b"\n") + 1]
            self._offset += len(content)
            for line in content.decode(errors="replace").splitlines():
                self.lines.append(line)
                if not line.startswith(_ERROR_PREFIX):  # It becomes the exception's message.
                    print(line, file=sys.stderr, flush=True)


def _check_exit_status(status: int, log_lines: list[str]) -> None:
    if status in _INTERRUPT_STATUSES:
        raise KeyboardInterrupt
    error_indices = [index for index, line in enumerate(log_lines) if line.startswith(_ERROR_PREFIX)]
    if status == _INPUT_ERROR_STATUS and error_indices:
        raise InputError("\n".join(log_lines[error_indices[-1] :]).removeprefix(_ERROR_PREFIX))
    if status:
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise RuntimeError("\n".join([f"the search {cause}. Its log ends with:", *log_lines[-_MAX_ERROR_LINES:]]))
