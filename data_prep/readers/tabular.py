"""Reads JSON Lines and Parquet: a `text` column, and an optional `work` column that groups the rows."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import Document, ReaderOptions, get_work_id
from stichos.data_prep.storage.files import InputFile, check_unpacked_size
from stichos.data_prep.text.segmentation import SENTENCE_BREAK

_TEXT_COLUMN, _WORK_COLUMN = "text", "work"
_ROWS_PER_BATCH = 256


def parse_json(text: str, file: InputFile, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        position = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{file.path}, {position}: {error.msg.removesuffix(' at')}. Fix the JSON.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{file.path}, line {first_line}: the nesting is too deep or a number is too long.") from None


def read_json_lines(file: InputFile, options: ReaderOptions) -> list[Document]:
    lines = enumerate(options.decode_file(file).split("\n"), start=1)
    rows = ((number, parse_json(line, file, number)) for number, line in lines if line.strip())
    return _group_rows(file, rows, unit="line")


def read_parquet(file: InputFile, options: ReaderOptions) -> list[Document]:
    try:
        return _group_rows(file, enumerate(_iterate_parquet_rows(file), start=1), unit="row")
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise InputError(f"{file.path} cannot be read: {str(error).rstrip('.')}. Check that it is complete.") from None


def _iterate_parquet_rows(file: InputFile) -> Iterator[dict[str, Any]]:
    table = pq.ParquetFile(pa.BufferReader(file.content))
    names = table.schema_arrow.names
    _check_columns(str(file.path), names)
    size, columns = 0, [name for name in (_TEXT_COLUMN, _WORK_COLUMN) if name in names]
    for batch in table.iter_batches(_ROWS_PER_BATCH, columns=columns):
        size += batch.nbytes
        check_unpacked_size(file.path, len(file.content), size)
        yield from batch.to_pylist()


def _check_columns(position: str, names: Iterable[str]) -> None:
    if _TEXT_COLUMN not in names:
        found = ", ".join(names)[:200] or "none"
        raise InputError(f"{position} has no `{_TEXT_COLUMN}` column, only {found}. Rename one.")


def _group_rows(file: InputFile, rows: Iterable[tuple[int, Any]], unit: str) -> list[Document]:
    texts: defaultdict[str, list[str]] = defaultdict(list)
    default_work = get_work_id(file.path)
    for number, row in rows:
        position = f"{file.path}, {unit} {number}"
        if not isinstance(row, dict):
            raise InputError(f'{position} is not an object. Write each line as {{"{_TEXT_COLUMN}": "..."}}.')
        _check_columns(position, row)
        text, work = row[_TEXT_COLUMN] or "", default_work if row.get(_WORK_COLUMN) is None else str(row[_WORK_COLUMN])
        try:
            text.encode()  # Raises on a lone surrogate, which JSON allows.
        except (AttributeError, UnicodeError):
            raise InputError(f"{position}: `{_TEXT_COLUMN}` is not text. Make it one string.") from None
        texts[work].append(text)
    return [Document(file.path, work, [SENTENCE_BREAK.join(rows)]) for work, rows in texts.items()]
