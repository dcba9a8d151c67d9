"""Writes the pieces of one result to a file."""

from typing import BinaryIO

import pyarrow as pa

from cdc_engine.copies import texts
from cdc_engine.errors import QueryError
from cdc_engine.warehouse.pieces import type_of


class CsvWriter:
    def __init__(self, file: BinaryIO, timezone: str) -> None:
        self._file, self._timezone = file, timezone

    def write(self, piece: pa.Table) -> None:
        if not self._file.tell():
            self._file.write(texts.csv_header(piece.column_names).encode())
        self._file.writelines(lines.encode() for lines in texts.csv_lines(piece, self._timezone))

    def close(self) -> None:
        self._file.close()


class ParquetWriter:
    """Arrow's writer, since DuckDB's rounds a HUGEINT to a float and an INTERVAL to milliseconds."""

    def __init__(self, file: BinaryIO, timezone: str) -> None:
        self._file, self._timezone = file, timezone
        self._writer: pa.parquet.ParquetWriter | None = None

    def write(self, piece: pa.Table) -> None:
        from pyarrow import parquet

        columns = [self._typed(column, type_of(f)) for column, f in zip(piece.columns, piece.schema, strict=True)]
        piece = pa.table(columns, names=texts.unique(piece.column_names))
        try:
            self._writer = self._writer or parquet.ParquetWriter(self._file, piece.schema, compression="zstd")
            self._writer.write_table(piece)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise QueryError(
                f"Parquet cannot hold a column: {error}", "Cast it to text in a --query, or use --format csv."
            ) from None

    def close(self) -> None:
        with self._file:
            if self._writer:
                self._writer.close()

    def _typed(self, column: pa.ChunkedArray, type_: str) -> pa.ChunkedArray:
        if type_ == "JSON":
            return column.cast(pa.string()).cast(pa.json_())
        if type_ == "UUID":
            return self._computed(column, "unhex(replace({}, '-', ''))").cast(pa.binary(16)).cast(pa.uuid())
        # Parquet's own interval has neither a sign nor microseconds.
        if "month_day_nano_interval" in str(column.type):
            return self._computed(column, "CAST({} AS VARCHAR)")
        return column

    def _computed(self, column: pa.ChunkedArray, form: str) -> pa.ChunkedArray:
        return texts.select(pa.table({"c": column}), self._timezone, lambda cells: form.format(*cells)).column(0)


WRITERS: dict[str, type[CsvWriter | ParquetWriter]] = {"parquet": ParquetWriter, "csv": CsvWriter}
