"""Finds the rows in rows events, and the values in those rows, never one row at a time.

Where a row begins is known only from the one before it, so row k of all events is stepped over together.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdc_engine.buffers import Bytes, Mask, Offsets, integers
from cdc_mysql.binlog.events import DELETES, HEADER, UPDATES, WITH_EXTRA_DATA, WRITES, Damaged, Events
from cdc_mysql.binlog.table_maps import Field
from cdc_mysql.cursor import packed
from cdc_mysql.names import Name

NO_IMAGE = -1
_FLAGS, _BODY = HEADER + 6, HEADER + 8
_NO_FOREIGN_KEY_CHECKS, _CASCADES_ARE_LOGGED = 0x2, 0x10


class Spans(NamedTuple):
    """One column's values in some images. A NULL has no bytes at all, not even a length."""

    field: Field
    starts: Offsets
    ends: Offsets
    null: Mask

    def only(self, rows: Mask) -> "Spans":
        return Spans(self.field, self.starts[rows], self.ends[rows], self.null[rows])


class Image:
    """The columns that a row image holds."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.names = {field.name for field in fields}
        self._bitmap = np.arange((len(fields) + 7) // 8)[:, None]
        self._sizes = np.array([field.size for field in fields], np.int64)[:, None]
        self._counted = [(index, f.size) for index, f in enumerate(fields) if f.is_counted]

    def ends(self, data: Bytes, starts: Offsets) -> Offsets:
        ends: Offsets = starts + len(self._bitmap) + self._measure(data, starts, len(self.fields)).sum(axis=0)
        return ends

    def spans(self, data: Bytes, starts: Offsets, names: Collection[str] | None = None) -> dict[str, Spans]:
        """Of every column, or of those named."""
        wanted = [index for index, field in enumerate(self.fields) if names is None or field.name in names]
        spans, at = {}, starts + len(self._bitmap)
        for field, sizes in zip(self.fields, self._measure(data, starts, max(wanted, default=-1) + 1), strict=False):
            null, ends = sizes == 0, at + sizes
            spans[field.name] = Spans(field, np.minimum(at + field.size, ends) if field.is_counted else at, ends, null)
            at = ends
        return {self.fields[index].name: spans[self.fields[index].name] for index in wanted}

    def _measure(self, data: Bytes, starts: Offsets, count: int) -> NDArray[np.int64]:
        """The bytes that each of the first columns (down) takes in each image (across)."""
        has_value = np.unpackbits(~data.take(starts + self._bitmap), axis=0, count=count, bitorder="little")
        sizes: NDArray[np.int64] = has_value * self._sizes[:count]
        at, done = starts + len(self._bitmap), 0
        for index, size in self._counted:
            if index >= count:
                break
            at += sizes[done:index].sum(axis=0)
            sizes[index] += _lengths(data, at, size) * has_value[index]
            done = index
        return sizes


@dataclass(frozen=True, eq=False)
class Form:
    """A table, and the columns that its events hold of the old and the new rows. Mostly those are all."""

    name: Name
    fields: Mapping[str, Field]
    before: Image
    after: Image

    def named(self, column: str) -> str | None:
        """A column's name as the log spells it. The server ignores its case."""
        return next((name for name in self.fields if name.lower() == column.lower()), None)


class Located(NamedTuple):
    """Changes of one form, in log order."""

    form: Form
    before: Offsets
    after: Offsets
    transactions: Offsets
    """Where in the log each one's transaction begins."""
    cascades: Mask
    """Whether foreign keys acted on it without that being logged."""

    def only(self, rows: Mask) -> "Located":
        return Located(self.form, self.before[rows], self.after[rows], self.transactions[rows], self.cascades[rows])


class Forms:
    """Those of one table map."""

    def __init__(self, name: Name, fields: Sequence[Field]) -> None:
        self._name, self._fields = name, fields
        self._known: dict[bytes, Form] = {}

    def locate(self, events: Events, transactions: Offsets) -> Iterator[Located]:
        data, width = events.data, (len(self._fields) + 7) // 8
        extra = np.where(events.are(WITH_EXTRA_DATA), events.field(_BODY, "<u2"), 0)
        counts, first = packed(data, events.starts + _BODY + extra)
        if (counts != len(self._fields)).any():
            raise Damaged("a rows event does not fit its table map")
        second = first + width * events.are(UPDATES)
        bitmaps = data[np.stack([first, second], axis=1)[:, :, None] + np.arange(width)].reshape(len(events), -1)
        left = np.arange(len(events))
        while len(left):
            is_alike = (bitmaps[left] == bitmaps[left[0]]).all(axis=1)
            picks, left = left[is_alike], left[~is_alike]
            yield _rows(self._form(bitmaps[picks[0]]), events[picks], second[picks] + width, transactions[picks])

    def _form(self, bitmaps: Bytes) -> Form:
        if (key := bitmaps.tobytes()) not in self._known:
            held = np.unpackbits(bitmaps.reshape(2, -1), axis=1, count=len(self._fields), bitorder="little")
            before, after = (Image([self._fields[index] for index in np.flatnonzero(row).tolist()]) for row in held)
            self._known[key] = Form(self._name, {field.name: field for field in self._fields}, before, after)
        return self._known[key]


def _lengths(data: Bytes, at: Offsets, size: int) -> NDArray[np.uint8] | Offsets:
    return data.take(at) if size == 1 else integers(data, at, "<u4") & (1 << 8 * size) - 1


def _rows(form: Form, events: Events, at: Offsets, transactions: Offsets) -> Located:
    data, has_before, has_after = events.data, ~events.are(WRITES), ~events.are(DELETES)
    is_uniform = form.before.names == form.after.names
    # Each event's images in turn. An update's alternate between the old row and the new.
    found, active, step = [], np.arange(len(events)), 0
    while len(active):
        is_before = has_before[active] if step % 2 == 0 else ~has_after[active]
        found.append((active, at, is_before))
        if is_uniform:
            ends = form.before.ends(data, at)
        else:
            ends = at.copy()
            for image, picks in ((form.before, is_before), (form.after, ~is_before)):
                ends[picks] = image.ends(data, at[picks])
        limits = events.ends[active]
        if ((ends > limits) | ((ends == at) & (ends < limits) & is_uniform)).any():
            raise Damaged("a row runs past the end of its event")
        goes_on = (ends < limits) | (is_before & has_after[active])
        active, at, step = active[goes_on], ends[goes_on], step + 1

    owners, starts, is_before = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.argsort(owners, kind="stable")
    owners, starts, is_before = owners[order], starts[order], is_before[order]
    firsts = np.flatnonzero(is_before | ~has_before[owners])
    owners = owners[firsts]
    before = np.where(has_before[owners], starts[firsts], NO_IMAGE)
    after = np.where(has_after[owners], starts[firsts + (has_before & has_after)[owners]], NO_IMAGE)
    cascades = events.field(_FLAGS, "<u2") & (_NO_FOREIGN_KEY_CHECKS | _CASCADES_ARE_LOGGED) == 0
    return Located(form, before, after, transactions[owners], cascades[owners])
