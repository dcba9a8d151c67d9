"""One reader per format. Each finds the columns' names, and cuts the rest into blocks of cells."""

import re

from cdc_engine.extracts import Format, Layout, Unreadable
from cdc_files.content import Content
from cdc_files.formats.blocks import Reader


def reader_for(content: Content, layout: Layout) -> Reader:
    # Imported on demand, so that a run pays only for its own format's libraries.
    match layout.format or _format_of(content, layout):
        case "excel":
            from cdc_files.formats.workbook import WorkbookReader

            return WorkbookReader(content, layout)
        case "parquet":
            from cdc_files.formats.parquet import ParquetReader

            return ParquetReader(content, layout)
        case "jsonl":
            from cdc_files.formats.json_lines import JsonLinesReader

            return JsonLinesReader(content, layout)
        case "fixed":
            from cdc_files.formats.fixed import FixedWidthReader

            return FixedWidthReader(content, layout)
    from cdc_files.formats.delimited import DelimitedReader

    return DelimitedReader(content, layout)


def _format_of(content: Content, layout: Layout) -> Format:
    """By the content where it tells, since many an `.xls` is really text."""
    start = content.read(0, 64)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "excel"
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if layout.widths:
        return "fixed"
    # Whatever the encoding, this leaves the first characters that are ASCII.
    start = start.translate(None, b"\0\xef\xbb\xbf\xfe\xff").lstrip()
    if re.match(rb"(?i)<(\?xml |!doctype |html|table)", start):
        raise Unreadable("it is HTML or XML", "Save it as a workbook or as CSV.")
    is_json = re.match(rb'(\[\s*)?\{\s*"', start) and not layout.delimiter
    return "jsonl" if is_json or {"json", "jsonl", "ndjson"} & set(content.name.lower().split(".")[1:]) else "csv"
