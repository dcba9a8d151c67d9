from dataclasses import dataclass, field

import pytest

from cdc_engine.changes import Column
from cdc_engine.extracts import Ending, FolderSpec, Layout
from cdc_files import open_folder
from cdc_files.formats import text


@dataclass
class Result:
    """Rows and rejects are in the file's order."""

    digest: str
    names: list
    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    deletes: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    keys: set = field(default_factory=set)
    without_key: int | None = None
    ending: Ending | None = None

    @property
    def rejected(self):
        return [line for line, _, _ in self.rejects]


def _tuples(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


@pytest.fixture
def read(tmp_path):
    folder = open_folder(FolderSpec("erp", str(tmp_path), {}))

    def read(content, name="t.csv", *, key="id", types=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        columns = tuple(Column(*column) for column in (types or {}).items())
        layout = Layout(key=tuple(key.split()), columns=columns, **options)
        with folder.open(folder.find(name), layout) as extract:
            result, sound = Result(extract.digest, [column.name for column in extract.columns]), []
            chunks = list(extract.chunks())
            result.ending = extract.ending
        for chunk in chunks:
            sound += zip(chunk.lines.tolist(), _tuples(chunk.values), chunk.deletes.tolist(), strict=True)
            result.rejects += _tuples(chunk.rejects)
            result.keys |= {key if key[1:] else key[0] for key in _tuples(chunk.rejected_keys)}
        if sound:
            result.lines, result.rows, result.deletes = map(list, zip(*sorted(sound), strict=True))
        result.rejects.sort()
        result.without_key = min(filter(None, (chunk.first_without_key for chunk in chunks)), default=None)
        return result

    return read


@pytest.fixture
def block_size(monkeypatch):
    return lambda size: monkeypatch.setattr(text, "BLOCK_BYTES", size)


@pytest.fixture(params=[1 << 22, 5], ids=["one block", "tiny blocks"])
def any_blocks(request, block_size):
    block_size(request.param)
