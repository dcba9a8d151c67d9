"""Takes Arrow data to the cluster as Parquet. With just enough metadata around it, the file is an Iceberg table."""

import io
import json
import re
import time
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import fastavro
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from cdc_engine.errors import WarehouseError

_TYPES = {
    "bool": "boolean",
    "int32": "int",
    "int64": "long",
    "float": "float",
    "double": "double",
    "date32": "date",
    "time64": "time",
    **dict.fromkeys(("string", "large_string"), "string"),
    **dict.fromkeys(("binary", "large_binary"), "binary"),
}


def _record(name: str, fields: Sequence[tuple[str, Any, int]]) -> dict[str, Any]:
    listed = [{"name": own, "type": type_, "field-id": number} for own, type_, number in fields]
    return {"type": "record", "name": name, "fields": listed}


# The field ids are those of version 1 of Iceberg's specification.
_DATA_FILE = _record(
    "r2",
    [
        ("file_path", "string", 100),
        ("file_format", "string", 101),
        ("partition", _record("r102", []), 102),
        ("record_count", "long", 103),
        ("file_size_in_bytes", "long", 104),
        ("block_size_in_bytes", "long", 105),
    ],
)
_MANIFEST = _record("manifest_entry", [("status", "int", 0), ("snapshot_id", "long", 1), ("data_file", _DATA_FILE, 2)])
_MANIFEST_LIST = _record(
    "manifest_file",
    [
        ("manifest_path", "string", 500),
        ("manifest_length", "long", 501),
        ("partition_spec_id", "int", 502),
        ("added_snapshot_id", "long", 503),
    ],
)


def write_table(location: str, data: pa.Table) -> None:
    fields = [field.with_metadata({"PARQUET:field_id": str(n)}) for n, field in enumerate(data.schema, 1)]
    columns = [{"id": n, "name": f.name, "required": False, "type": _type(f.type)} for n, f in enumerate(fields, 1)]
    schema, now = {"type": "struct", "fields": columns}, time.time_ns() // 1_000_000
    pq.write_table(data.cast(pa.schema(fields)), parquet := io.BytesIO(), compression="zstd", store_schema=False)
    file = _row(_DATA_FILE, f"{location}/data/rows.parquet", "PARQUET", {}, data.num_rows, *[parquet.tell()] * 2)
    about = {"schema": json.dumps(schema), "partition-spec": "[]", "partition-spec-id": "0", "format-version": "1"}
    fastavro.writer(manifest := io.BytesIO(), _MANIFEST, [_row(_MANIFEST, 1, 1, file)], metadata=about)
    listed = _row(_MANIFEST_LIST, f"{location}/metadata/manifest.avro", manifest.tell(), 0, 1)
    fastavro.writer(manifests := io.BytesIO(), _MANIFEST_LIST, [listed])
    snapshot = {"snapshot-id": 1, "timestamp-ms": now, "manifest-list": f"{location}/metadata/snapshot.avro"}
    metadata = {
        "format-version": 1,
        "table-uuid": str(uuid4()),
        "location": location,
        "last-updated-ms": now,
        "last-column-id": len(fields),
        "schema": schema,
        "partition-spec": [],
        "current-snapshot-id": 1,
        "snapshots": [snapshot | {"summary": {"operation": "append"}}],
    }
    files = {
        "data/rows.parquet": parquet.getvalue(),
        "metadata/manifest.avro": manifest.getvalue(),
        "metadata/snapshot.avro": manifests.getvalue(),
        f"metadata/00000-{uuid4()}.metadata.json": json.dumps(metadata).encode(),
    }
    try:
        for name, content in files.items():
            with fsspec.open(re.sub("^s3[an]:", "s3:", f"{location}/{name}"), "wb") as stream:
                stream.write(content)
    except (OSError, ImportError, ValueError) as error:
        raise WarehouseError(
            f"Cannot write to {location}, beside the warehouse's tables: {error}.",
            "Batches travel as Parquet, so this machine needs the store's package and the right to write there.",
        ) from None


def _row(record: dict[str, Any], *values: object) -> dict[str, object]:
    return dict(zip((field["name"] for field in record["fields"]), values, strict=True))


def _type(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return f"decimal({type_.precision},{type_.scale})"
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    return _TYPES[str(type_).partition("[")[0]]
