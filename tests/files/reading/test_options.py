import pytest

from cdc_engine import Pipeline
from cdc_engine.config.files import FileOptions
from cdc_engine.errors import ConfigError


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": {"v": "money"}}, "expected one of decimal"),
        ({"columns": {"v": "decimal"}}, "up to 38 digits"),
        ({"columns": {"v": "decimal(39,2)"}}, "up to 38 digits"),
        ({"columns": {"v": "decimal(2,3)"}}, "up to 38 digits"),
        ({"mode": "delta"}, "needs an `op_column`"),
        ({"op_column": "op"}, "only delta files"),
        ({"mode": "delta", "op_column": "op", "ops": {"X": "purge"}}, "delete"),
        ({"mode": "delta", "op_column": "op", "ops": {"insert": "x", "delete": "X"}}, "each flag once"),
        ({"max_deleted": "0.5"}, "a percentage"),
        ({"max_deleted": "101%"}, "a percentage"),
        ({"format": "xml"}, "parquet"),
        ({"format": "fixed"}, "go together"),
        ({"format": "csv", "widths": [1]}, "go together"),
        ({"widths": {"id": 0}}, "each column's width"),
        ({"encoding": "klingon"}, "name of an encoding"),
        ({"encoding": "base64"}, "name of an encoding"),
        ({"header": 0}, "expected true, false"),
        ({"header": ["id", "ID"]}, "each name once"),
        ({"header": False}, "no names"),
        ({"delimiter": "\n"}, "between two fields"),
        ({"delimiter": '"'}, "quote character"),
        ({"decimal": ";"}, "','"),
        ({"date_format": "DD/MM/YYYY"}, "a year, a month and a day"),
        ({"date_format": "%Y-%j"}, "and no other"),
        ({"date_format": "%d/%m/%Y %I:%M"}, "%I and %p together"),
        ({"date_format": {"v": "%d/%m/%Y"}}, "hold for all columns"),
        ({"sheet": 0}, "number from 1"),
        ({"skip_rows": 2}, r"[\s\S]*`header: 3`"),
        ({"skipfooter": 2}, r"[\s\S]*`footer: 1`"),
        ({"dated": "t_%m%d"}, "its date as a format"),
        ({"dated": "t_%Y%Y"}, "at most once"),
    ],
)
def test_a_bad_option_is_explained_at_its_line(landing, options, words):
    with pytest.raises(ConfigError, match=rf"line \d+: sources.erp.tables.t.*{words}"):
        landing.project(**options)


def test_spellings():
    options = FileOptions(
        columns={"a": "Numeric(12, 2)", "b": "varchar(9)", "c": "timestamp with time zone"},
        format="TSV",
        delimiter="tab",
        encoding="Windows-1252",
        header="3",
        null_values=[None, "NA"],
        date_format="%d.%m.%Y",
    )
    assert list(options.columns.values()) == ["DECIMAL(12,2)", "VARCHAR", "TIMESTAMPTZ"]
    assert (options.format, options.delimiter, options.encoding, options.header) == ("csv", "\t", "cp1252", 3)
    assert (options.null_values, options.date_format) == (("NULL", "NA"), ("%d.%m.%Y",))


@pytest.mark.parametrize("ops", [{"delete": ["X", "Z"], "insert": "N"}, {"X": "delete", "Z": "delete", "N": "insert"}])
def test_flags_either_way_round(ops):
    assert FileOptions(mode="delta", op_column="op", ops=ops).deleting_flags == {
        **dict.fromkeys(["n", "u", "update", "m", "modify", "upsert"], False),
        **dict.fromkeys("xz", True),
    }


def test_a_bare_null_is_the_word(landing):
    landing.project(null_values="WORD")
    (config := landing.folder / "cdc.yaml").write_text(config.read_text().replace("WORD", "NULL"))
    landing.pipeline = Pipeline.from_file(landing.folder)
    landing.load(1, "id,v\n1,NULL\n")
    assert landing.rows() == [("1", None)]


def test_a_blank_flag_and_the_default_ones_of_other_ops(landing):
    landing.project(mode="delta", op_column="op", ops={"update": "", "delete": "C"})
    landing.load(1, "id,v,op\n1,a,I\n2,a,\n3,a,A\n")
    landing.load(2, "id,v,op\n1,b,\n2,,C\n3,,D\n")
    assert (landing.rows(), len(landing.rejects())) == ([("1", "b"), ("3", "a")], 1)


def test_an_archive_that_is_the_folder_is_a_fault_of_the_project(landing):
    landing.project(archive="./landing/")
    done = landing.cdc("run", "--once")
    assert (done.returncode, "is its `path`" in done.stderr) == (2, True)
