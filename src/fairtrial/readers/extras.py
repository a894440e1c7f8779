"""Parses Parquet and YAML, whose libraries are extras. Both give documents, as JSON does."""

import re
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, missing_extra
from fairtrial.readers.frames import check_distinct_columns
from fairtrial.readers.json_values import JsonDocuments
from fairtrial.readers.text import check_size, error_at

_PARQUET_SIGNATURE = b"PAR1\x15"  # the magic number, and the first byte of a page's header
_BYTES_PER_VALUE = 8  # the least that a value takes in memory, however well it was packed
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # an unnamed index, which is only a position
_ROWS_PER_BATCH = 1000


def is_parquet(data: bytes) -> bool:
    return data.startswith(_PARQUET_SIGNATURE)


def parse_parquet(data: bytes, path: Path) -> JsonDocuments:
    """Returns one document: the list of the file's rows."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra(f"{path} is a Parquet file, and reading it", "parquet") from None

    rows: list[Any] = []
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        metadata = file.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        check_size(path, metadata.num_rows * metadata.num_columns * _BYTES_PER_VALUE)
        check_distinct_columns(file.schema_arrow.names)
        names = [name for name in file.schema_arrow.names if not _PANDAS_INDEX.fullmatch(name)]
        size = 0
        for batch in file.iter_batches(_ROWS_PER_BATCH):
            size += batch.nbytes  # a repeated text is stored once, so the metadata understates it
            check_size(path, size)
            rows.extend(batch.select(names).to_pylist())
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError):
        raise InputError(
            f"{path} is no whole Parquet file. Write it again, or save its rows as JSON Lines."
        ) from None
    return iter([(1, rows)])


def parse_yaml(text: str, path: Path) -> JsonDocuments:
    """Reads YAML 1.2, in which `no` and `12:30` are text, and a repeated key is an error."""
    try:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError
    except ImportError:
        raise missing_extra(f"{path} is a YAML file, and reading it", "yaml") from None

    try:
        documents = list(YAML(typ="safe", pure=True).load_all(text))
        check_size(path, _expanded_size(documents, {}))
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} is nested too deeply, or holds itself. Flatten it.") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "a value does not fit its type"
        problem = f"not valid YAML ({cause:.120}). Mend it, with double quotes around any text."
        if mark is None:
            raise InputError(f"{path} is {problem}") from None
        raise error_at(path, mark.line + 1, problem) from None
    return ((number, value) for number, value in enumerate(documents, 1) if value is not None)


def _expanded_size(value: Any, size_by_id: dict[int, int]) -> int:
    """Estimates a value's bytes with each alias written out, which may be billions."""
    if isinstance(value, str | bytes):
        return _BYTES_PER_VALUE + len(value)
    if not isinstance(value, dict | list | tuple):
        return _BYTES_PER_VALUE
    if id(value) not in size_by_id:
        parts = value.values() if isinstance(value, dict) else value
        size_by_id[id(value)] = _BYTES_PER_VALUE + sum(
            _expanded_size(part, size_by_id) for part in parts
        )
    return size_by_id[id(value)]
