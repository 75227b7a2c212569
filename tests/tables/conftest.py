import numpy as np
import pytest

from bayestream._formula.kinds import Kind
from bayestream._tables import text as text_reader
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.reader import read_batches


def plain(values):
    """A column as Python values: dates as ISO text without a midnight, and None for missing."""
    if not isinstance(values, np.ndarray):
        return values.to_pylist()
    if values.dtype.kind == "M":
        return [t and t.isoformat().removesuffix("T00:00:00") for t in values.tolist()]
    return [None if np.isnan(value) else value for value in values.tolist()]


@pytest.fixture
def read(tmp_path):
    """Read text, bytes or paths; `columns` is names between spaces, or a mapping to kinds."""

    def read_columns(contents, columns="x y", *, every=False, learning=True, **options):
        paths = []
        for number, content in enumerate(contents if isinstance(contents, list) else [contents]):
            if isinstance(content, str | bytes) and content != "-":
                path = tmp_path / f"data{number}"
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                content = path
            paths.append(str(content))
        kinds = (
            dict.fromkeys(columns.split(), Kind.UNKNOWN) if isinstance(columns, str) else columns
        )
        result = {}
        for batch in read_batches(paths, Request(kinds, every, learning), ReadOptions(**options)):
            for name, values in batch.data.items():
                result.setdefault(name, []).extend(plain(values))
        return result

    return read_columns


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of a few rows, so that short files cross many boundaries."""
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text_reader, "_BLOCK_BYTES_PER_COLUMN", 0)
