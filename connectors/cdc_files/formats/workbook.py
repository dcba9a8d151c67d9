"""One sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from cdc_engine.extracts import Ending, Layout, SeveralSheets, Unreadable
from cdc_files.content import DAMAGE, Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import BLOCK_CELLS, Block, Malformed, Number, block_of

MAX_BYTES = 2 << 30
MAX_CELLS = 100_000_000
"""A sheet is held in memory as a rectangle, at 32 bytes a cell."""


class _Error(str):
    """A cell such as #DIV/0!."""


class WorkbookReader:
    may_group_by_points, omits_nulls = True, False
    ending = Ending()

    def __init__(self, content: Content, layout: Layout) -> None:
        self._layout = layout
        try:
            _check_size(content)
            content.file.seek(0)
            self._sheet = self._chosen(CalamineWorkbook.from_filelike(content.file))
        except (CalamineError, *DAMAGE) as error:
            detail = "" if layout.is_secret else f" ({error})"
            raise Unreadable(f"it is cut off, or is no workbook that can be read{detail}", "Save it again.") from None
        self._end = _end(self._sheet, layout.footer)
        rows, self._skipped = self._head(self._sheet)[: self._end], 0
        if header := headers.given_names(layout):
            self._skipped = headers.given_lines(rows, header)
            start = (self._sheet.start or (0, 0))[1]
            header = [*[""] * start, *header, *[""] * (len(rows[0]) - start - len(header) if rows else 0)]
        elif any(map(any, rows)):
            if (index := headers.find(rows, layout)) is None:
                raise headers.not_found(layout)
            header, self._skipped = [cell or "" for cell in rows[index]], index + 1
        self.header_cells: Sequence[str] = header or ()
        self.names: Sequence[str | None] = headers.named(self.header_cells, layout, rows[self._skipped :])

    def blocks(self) -> Iterator[Block]:
        rows = islice(enumerate(_rows(self._sheet), 1), self._skipped, self._end)
        while self.names and (some := list(islice(rows, BLOCK_CELLS // len(self.names) + 1))):
            yield self._block(some)

    def _block(self, numbered: Sequence[tuple[int, list[str | None]]]) -> Block:
        rows, lines, malformed = [], [], []
        for line, row in numbered:
            row += [None] * (len(self.names) - len(row))
            row = [None if type(cell) is _Error and cell in self._layout.null_values else cell for cell in row]
            if errors := [index for index, cell in enumerate(row) if type(cell) is _Error]:
                reason = f"column {self.names[errors[0]]} holds the error {row[errors[0]]}; see `null_values`"
                guess = [None if type(cell) is _Error else cell for cell in row]
                malformed.append(Malformed(line, reason, _joined(row), [guess]))
            else:
                rows.append(row)
                lines.append(line)
        block = block_of(rows, len(self.names), lines, lambda row: _joined(rows[row]), malformed, has_numbers=True)
        return replace(block, is_last=numbered[-1][0] == self._end)

    def _head(self, sheet: Any) -> list[list[str | None]]:
        header = self._layout.header
        return list(islice(_rows(sheet), headers.SEARCHED_ROWS + (header if type(header) is int else 0)))

    def _chosen(self, workbook: CalamineWorkbook) -> Any:
        """The one that is named, or else the only one that has the table."""
        wanted, sheets = self._layout.sheet, [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if wanted:
            found = [name for name in names if name.strip().lower() == wanted.strip().lower()]
            found += names[int(wanted) - 1 : int(wanted)] if wanted.isdecimal() else []
            if not found:
                raise Unreadable(f"it has no sheet `{wanted}`, only {', '.join(names)}", "Correct `sheet`.")
            return workbook.get_sheet_by_name(found[0], load_merged_cells=False)
        fits = {}
        for name in [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names:
            rows = self._head(sheet := workbook.get_sheet_by_name(name, load_merged_cells=False))
            fit = max((headers.fit(row, self._layout) for row in rows), default=0)
            fits[name] = (fit, min(sheet.width, 2), min(sheet.height, 2)), sheet
        if not fits:
            raise Unreadable("it has no sheet", "Deliver it again.")
        highest = max(score for score, _ in fits.values())
        best = [name for name, (score, _) in fits.items() if score == highest]
        if best[1:] and any(highest):
            doubt = SeveralSheets(f"the table may be in any of the sheets {', '.join(best)}", "Name one in `sheet`.")
            doubt.sheets = tuple(best)
            raise doubt
        return fits[best[0]][1]


def _check_size(content: Content) -> None:
    """One stray cell far out would otherwise take all memory, and end the process."""
    if content.read(0, 2) != b"PK":
        return
    archive = zipfile.ZipFile(content.file)
    if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
        raise Unreadable(f"it unpacks to over {MAX_BYTES >> 30} GB", "Deliver it as CSV.")
    for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
        rows = columns = 0
        with archive.open(name) as part:
            while data := part.read(1 << 22):
                # The cells that hold something. Those that only have a style take no room.
                cells = re.findall(rb'<(?:\w+:)?c (?:[^<>]*? )?r="([A-Za-z]{1,9})(\d{1,12})"[^<>]*+(?<!/)>', data)
                rows = max(rows, max((int(digits) for _, digits in cells), default=0))
                for letters in {letters.upper() for letters, _ in cells}:
                    columns = max(columns, sum((letter - 64) * 26**n for n, letter in enumerate(letters[::-1])))
        if rows * columns > MAX_CELLS or columns > 1 << 14:
            raise Unreadable(f"a sheet spans over {MAX_CELLS:,} cells", "Clear its stray cells, or deliver it as CSV.")


def _end(sheet: Any, footer: int) -> int:
    """The number of the last row above the footer."""
    if not footer:
        return sheet.end[0] + 1 if sheet.end else 0
    last = deque((number for number, row in enumerate(_rows(sheet), 1) if any(row)), footer + 1)
    return last[0] if len(last) > footer else 0


def _rows(sheet: Any) -> Iterator[list[str | None]]:
    """From the sheet's first row and column, so that their numbers hold."""
    if sheet.start:
        width = sheet.end[1] + 1
        for row in sheet.iter_rows(preserve_errors=True):
            yield [*[None] * (width - len(row)), *map(_text, row)]


def _text(cell: Any) -> str | None:
    match cell:
        case str():
            return cell.strip(" ") or None
        case bool():
            return str(cell).lower()
        case int() | float():
            # A spreadsheet shows 15 digits. Any more are the noise of binary fractions, except in a whole number.
            digits = str(int(cell)) if cell % 1 == 0 and abs(cell) <= 2**53 else f"{cell:.15g}"
            return Number(f"{Decimal(digits):f}" if "e" in digits and abs(cell) < 1 else digits)
        case CellError():
            return _Error(cell.value)
        case timedelta():
            minutes, seconds = divmod(abs(cell.total_seconds()), 60)
            sign = "-" if cell.days < 0 else ""
            return f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return str(cell)


def _joined(row: Sequence[str | None]) -> str:
    return "\t".join(cell or "" for cell in row)
