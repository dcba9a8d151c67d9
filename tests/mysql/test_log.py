"""Whatever form a change takes in the log, the table ends equal. Most are followed without reading it again."""

import pymysql
import pytest

from cdc_engine import ConfigError
from tests.behaviour.log import catch_up
from tests.behaviour.parts import Parts
from tests.behaviour.source import commit, fill, loaded
from tests.support.checks import assert_equal, versions
from tests.support.mysql import only_mariadb, only_mysql, run
from tests.support.projects import rows

FIRST = [(1, "a", True), (2, "b", True)]


def read_again(pipeline):
    return [target for (target,) in rows(pipeline, "select target from _cdc.gaps order by all")]


def logged(source, kind):
    """Whether the newest file has an event of this kind."""
    newest = source.sql("show binary logs")[-1][0]
    return any(kind in event[2] for event in source.sql(f"show binlog events in '{newest}'"))


@pytest.fixture
def compressing(source):
    source.sql("flush binary logs")
    if not source.server.is_mariadb:
        source.sql("set binlog_transaction_compression = on")
        yield "Transaction_payload"
        return
    source.sql("set global log_bin_compress = on, log_bin_compress_min_len = 10")
    yield "compressed"
    source.sql("set global log_bin_compress = off")


def test_compressed_events_are_decoded(source, compressing):
    pipeline = loaded(source, batch={"max_rows": 500})
    source.sql(fill("t", range(3, 3000), "long " * 500))
    source.sql("begin; update t set v = repeat('x', 900) where id < 9; delete from t where id > 5; commit")
    source.sql(f"truncate t /* {'long ' * 100} */; insert into t values (7, repeat('y', 900))")
    catch_up(source, pipeline)
    assert logged(source, compressing)
    assert rows(pipeline, "select count(*), count(distinct _valid_from) from shop_history.t") == [(2999 + 5 + 1, 4)]
    assert not read_again(pipeline)


@pytest.mark.parametrize("image", ["minimal", "noblob"])
def test_a_column_that_an_image_leaves_out_is_not_null(source, image):
    source.create("t", "n int, id int primary key, v text")
    source.sql("insert into t values (0, 1, 'a'), (0, 2, 'b'), (0, 3, 'c')")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql(f"set binlog_row_image = {image}")
    source.sql("update t set n = 1; update t set id = 9 where id = 1; update t set v = null where id = 2")
    source.sql("delete from t where id = 3; insert into t values (5, 5, 'e')")
    with source.transaction() as full:
        full("update t set n = 7 where id = 5")
    catch_up(source, pipeline)
    assert versions(pipeline, "id, n, v")[3:] == [
        (1, 1, "a", False),
        (2, 1, "b", False),
        (3, 1, "c", False),
        (9, 1, "a", True),
        (2, 1, None, True),
        (5, 5, "e", False),
        (5, 7, "e", True),
    ]
    assert not read_again(pipeline)


@pytest.mark.parametrize("key", ["primary key", ""])
def test_an_image_that_says_too_little_has_the_table_read_again(source, key):
    source.create("t", f"id int {key}, v varchar(9) default 'default'")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("insert into t values (1, 'a'); update t set v = 'b'")
    source.sql("set binlog_row_image = minimal; insert into t (id) values (2); update t set v = 'c' where id = 1")
    catch_up(source, pipeline)
    assert sorted(versions(pipeline)) == [(1, "a", False), (1, "b", False), (1, "c", True), (2, "default", True)]


@only_mysql
def test_a_partial_json_update_ends_equal(source):
    source.create("t", "id int primary key, v json")
    source.sql("""insert into t values (1, json_object('a', 1, 'b', repeat('x', 500)))""")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("flush binary logs; set binlog_row_value_options = partial_json")
    source.sql("update t set v = json_set(v, '$.a', 2)")
    catch_up(source, pipeline)
    assert logged(source, "Update_rows_partial")


def test_rows_logged_without_their_column_names_are_not_guessed_at(source):
    pipeline = loaded(source)
    source.sql("update t set v = 'x' where id = 1")
    source.sql("set global binlog_row_metadata = minimal")
    try:
        source.sql("update t set v = 'y' where id = 2")
    finally:
        source.sql("set global binlog_row_metadata = full")
    source.sql("insert into t values (3, 'c')")
    catch_up(source, pipeline)
    assert read_again(pipeline) == ["shop.t"]


@pytest.mark.parametrize(
    "statement",
    [
        "update t set v = 'x' where id = 1",
        "insert into other values (3)",
        "update through set v = 'x'",
        "do change_t()",
        "/* note */ /*!50000 delete from t where id = 1 */",
        "create table made as select change_t() as n",
    ],
)
def test_a_write_that_is_logged_as_a_statement_ends_equal(source, statement):
    source.create("other", "id int primary key")
    source.create("t", "id int primary key, v text")
    source.sql("insert into t values (1, 'a'); create view through as select * from t")
    source.sql("create trigger onward after insert on other for each row insert into t values (new.id, 'c')")
    source.sql("create function change_t() returns int deterministic begin update t set v = 'x'; return 1; end")
    pipeline = source.project("t")
    pipeline.snapshot()
    source.sql("set binlog_format = statement")
    # With GTIDs, MySQL refuses to log the last one as a statement.
    source.sql(statement if source.server.is_mariadb else statement.removeprefix("create table made as"))
    catch_up(source, pipeline)
    assert read_again(pipeline) == ["shop.t"]


def test_a_first_load_ends_although_statements_keep_spoiling_it(source, monkeypatch):
    source.create("t", "id int primary key, v text")
    source.create("beat", "n int")
    source.sql("insert into t values (1, 'a'); set binlog_format = statement")
    parts, pipeline = Parts(monkeypatch), source.project("t")
    parts.meanwhile = lambda: source.sql("insert into beat values (1)")
    pipeline.snapshot()
    assert versions(pipeline) == [(1, "a", True)]
    assert parts.stored.total() == 2


def test_a_file_that_is_loaded_as_a_statement_ends_equal(source):
    pipeline = loaded(source)
    (file := source.folder / "rows.txt").write_text("3\tc\n")
    source.sql("set global local_infile = on")
    address = {"host": "127.0.0.1", "port": source.server.port, "user": "root", "password": source.server.password}
    with pymysql.connect(**address, database=source.name, autocommit=True, local_infile=True) as loader:
        run(loader, "set binlog_format = statement")
        run(loader, f"load data local infile '{file}' into table t")
    catch_up(source, pipeline)
    assert read_again(pipeline) == ["shop.t"]


@only_mysql
def test_a_statement_in_another_database_leaves_our_tables_alone(source):
    pipeline = loaded(source)
    other = f"{source.name}_other"
    source.sql(f"create database {other}; create table {other}.t (id int)")
    source.sql(f"set binlog_format = statement; insert into {other}.t values (1); drop database {other}")
    catch_up(source, pipeline)
    assert not read_again(pipeline)


def test_statements_that_change_no_row_of_ours_have_nothing_read_again(source):
    pipeline = loaded(source)
    source.sql(f"""
        create index one on t (v(3)); drop index one on t; analyze table t; optimize table t;
        alter table t add index two (id, v(2)), add unique key three (id) comment 'a, b', algorithm = default;
        alter table t drop index two, drop key three; alter table t comment = 'rename to', auto_increment = 5;
        create table `t ``x` like t; alter table `t ``x` add t int; rename table `t ``x` to u; truncate u; drop table u;
        create view w as select * from t; drop view w; create procedure p() delete from t; drop procedure p;
        create trigger g before insert on t for each row set new.v = 'x'; drop trigger g;
        create user {source.name}; grant select on t to {source.name}; drop user {source.name};
        flush tables t; begin; savepoint s; insert into t values (3, 'c'); rollback to s; commit;
        set binlog_format = statement; create temporary table t (id int); drop temporary table t
    """)
    catch_up(source, pipeline)
    assert versions(pipeline) == FIRST
    assert not read_again(pipeline)


def test_making_sure_that_a_table_exists_has_nothing_read_again(source):
    """Applications do so at every start, and it is logged although it does nothing."""
    pipeline = loaded(source)
    source.sql("create table if not exists t (id int primary key, v text)")
    catch_up(source, pipeline)
    assert not read_again(pipeline)


@only_mariadb
def test_the_housekeeping_of_amazon_rds_has_nothing_read_again(source):
    pipeline, table = loaded(source), f"mysql.rds_{source.name}"
    source.sql(f"""
        create table {table} (name text); set binlog_format = statement; insert into {table}(name) values ('a');
        set statement max_statement_time = 60 for delete from {table} where name = 'a'; delete from {table}
    """)
    catch_up(source, pipeline)
    assert not read_again(pipeline)
    source.sql(f"insert into {table} values ('a'); delete from {table}, t using {table}, t; drop table {table}")
    catch_up(source, pipeline)


def test_truncating_a_temporary_table_of_the_same_name_ends_nothing(source):
    pipeline = loaded(source)
    source.sql("set binlog_format = statement; create temporary table t (id int); truncate t; drop temporary table t")
    catch_up(source, pipeline)
    assert versions(pipeline) == FIRST


def test_what_a_savepoint_rolled_back_is_in_no_version(source):
    source.sql("create table plain (id int primary key) engine = myisam")
    pipeline = loaded(source)
    commit(
        source,
        "insert into t values (3, 'c')",
        "savepoint s",
        "insert into t values (4, 'undone')",
        "create temporary table kept (id int)" if source.server.is_mariadb else "do 0",
        "insert into plain values (1)" if source.server.is_mariadb else "do 0",
        "rollback to s",
    )
    catch_up(source, pipeline)
    assert_equal(source, pipeline, "plain")
    assert versions(pipeline) == [*FIRST, (3, "c", True)]


@only_mariadb
def test_a_logged_rollback_has_only_its_own_tables_read_again(source):
    source.create("busy", "id int primary key")
    pipeline = loaded(source)
    source.sql("insert into busy values (1)")
    undone = "insert into t values (4, 'undone'); create temporary table kept (id int)"
    commit(source, "insert into t values (3, 'c')", "savepoint s", undone, "rollback to s")
    source.sql("insert into busy values (2); delete from busy")
    catch_up(source, pipeline)
    assert read_again(pipeline) == ["shop.t"]
    assert rows(pipeline, "select distinct id from shop_history.busy order by id") == [(1,), (2,)]


def test_it_says_why_a_table_is_read_again(source, capsys):
    pipeline = loaded(source)
    source.sql("set binlog_format = statement; update t set v = 'x'")
    catch_up(source, pipeline)
    assert "no connection sets binlog_format" in capsys.readouterr().err


class TestDDL:
    def test_a_new_partition_or_unique_constraint_has_nothing_read_again(self, source):
        source.sql(
            "create table t (id int primary key, v int) partition by range (id) (partition a values less than (9))"
        )
        pipeline = source.project()
        pipeline.snapshot()
        source.sql("alter table t add partition (partition b values less than (99)); insert into t values (10, 1)")
        source.sql("alter table t add constraint `t_uniq` unique (id, v); update t set v = 2")
        catch_up(source, pipeline)
        assert versions(pipeline) == [(10, 1, False), (10, 2, True)]
        assert not read_again(pipeline)

    def test_a_backlog_is_read_by_its_own_column_order_and_labels(self, source):
        source.create("t", "id int primary key, a varchar(9), b varchar(9), e enum('x', 'y')")
        pipeline = source.project()
        pipeline.snapshot()
        source.sql("insert into t values (1, 'a', 'b', 'x')")
        source.sql("alter table t modify b varchar(9) after id, modify e enum('y', 'x')")
        source.sql("insert into t (id, a, b, e) values (2, 'a', 'b', 'x')")
        catch_up(source, pipeline)
        assert versions(pipeline, "id, a, b, e, _op") == [(n, "a", "b", "x", "insert", True) for n in (1, 2)]

    def test_an_online_schema_change_keeps_one_history(self, source):
        source.create("t", "id int primary key, v text")
        source.sql("insert into t values (1, 'a'), (2, 'b')")
        pipeline = source.project("t")
        pipeline.snapshot()
        source.sql("create table t_new like t; alter table t_new add n int; insert into t_new select *, null from t")
        source.sql("update t set v = 'x' where id = 1; update t_new set v = 'x' where id = 1")
        source.sql("rename table t to t_old, t_new to t; drop table t_old; update t set v = 'y' where id = 1")
        catch_up(source, pipeline)
        source.sql("update t set v = 'z' where id = 1")
        catch_up(source, pipeline)
        ones = [(1, "x", False), (1, "y", False), (1, "z", True)]
        assert versions(pipeline) == [(1, "a", False), (2, "b", True), *ones]

    @pytest.mark.parametrize(
        "statements",
        [
            "alter table t truncate partition low",
            "alter table t drop partition low",
            "alter table t exchange partition low with table spare",
            "alter table spare rename to t2; rename table t to spare, t2 to t",
            "alter table t rename gone; alter table spare rename as t",
            "set sql_mode = ''; alter table t modify v char(1); alter table t modify v varchar(9)",
            """set sql_mode = 'ansi_quotes'; drop table if exists nothing, "t"; rename table spare to t""",
            "use mysql; truncate {0}.t; use {0}",
            "use mysql; alter table `{0}` . `t` drop partition low; use {0}",
            "drop database {0}; create database {0}; use {0}; create table t (id int primary key, v varchar(9))",
        ],
    )
    def test_ddl_that_changes_rows_and_not_columns_ends_equal(self, source, statements):
        source.sql("""
            create table t (id int primary key, v varchar(9)) partition by range (id)
                (partition low values less than (5), partition high values less than maxvalue);
            create table spare (id int primary key, v varchar(9));
            insert into t values (1, 'one'), (7, 'seven'); insert into spare values (2, 'two')
        """)
        pipeline = source.project("t")
        pipeline.snapshot()
        source.sql(statements.format(source.name))
        catch_up(source, pipeline)
        assert versions(pipeline)[0] == (1, "one", False)

    @pytest.mark.parametrize("drop", ["drop index u on t", "alter table t drop key U"])
    def test_a_unique_key_that_is_gone_for_a_while_loses_no_row(self, source, drop):
        source.sql("create table t (id int not null, v text, unique key u (id)); insert into t values (1, 'a')")
        pipeline = source.project()
        pipeline.snapshot()
        source.sql(f"{drop}; insert into t values (1, 'b'); delete from t where v = 'b'")
        source.sql("create unique index u on t (id)")
        catch_up(source, pipeline)

    def test_a_table_may_be_named_like_a_keyword(self, source):
        for table in ("local", "nowait"):
            source.sql(f"create table {table} (id int primary key); insert into {table} values (1)")
        pipeline = source.project()
        pipeline.snapshot()
        source.sql("truncate local; truncate table nowait")
        pipeline.run(once=True)
        assert not rows(pipeline, "from shop.local union all from shop.nowait")
        assert not read_again(pipeline)

    @only_mariadb
    def test_a_statement_that_is_not_understood_ends_equal(self, source):
        pipeline = loaded(source)
        source.sql("truncate table .t")
        catch_up(source, pipeline)

    @only_mariadb
    def test_a_column_keeps_its_past_through_a_rename_with_a_timeout(self, source):
        pipeline = loaded(source)
        source.sql("alter table t wait 5 rename column v to w")
        catch_up(source, pipeline)
        assert versions(pipeline, "id, w") == FIRST

    def test_a_name_is_understood_in_the_character_set_of_its_client(self, source):
        source.sql("create table `é` (id int primary key); insert into `é` values (1)")
        pipeline = source.project()
        pipeline.snapshot()
        with source.connect() as client:
            client.set_character_set("latin1")
            client.query("truncate `é`")
        pipeline.run(once=True)
        assert not rows(pipeline, 'from shop."é"')
        assert not read_again(pipeline)

    def test_columns_keep_their_past_through_renames_that_come_in_a_row(self, source):
        source.create("t", "id int primary key, a text, b text, c text")
        source.sql("insert into t values (1, 'a', 'b', 'c')")
        pipeline = source.project()
        pipeline.snapshot()
        source.sql("alter table t change A b text, change column b a text, rename column id to `Key`")
        source.sql("alter table t drop c; alter table t rename column a to c")
        catch_up(source, pipeline)
        assert versions(pipeline, '"Key", b, c, c_old1') == [(1, "a", "b", "c", True)]

    def test_a_column_that_takes_the_place_of_another_does_not_take_its_past(self, source):
        pipeline = loaded(source)
        source.sql("alter table t drop v, add w text")
        catch_up(source, pipeline)
        assert versions(pipeline, "id, v, w") == [(1, "a", None, True), (2, "b", None, True)]

    @pytest.mark.parametrize(
        "statements",
        [
            "alter table t rename column v to w, add v text",
            "create table n (id int primary key, w text); insert into n select * from t; rename table t to o, n to t",
        ],
    )
    def test_an_excluded_column_does_not_come_in_under_another_name(self, source, statements):
        source.create("keeper", "id int primary key, v text")
        source.create("t", "id int primary key, v text")
        source.sql("insert into t values (1, 'secret')")
        pipeline = source.project({"*": {"exclude": "v"}})
        pipeline.snapshot()
        source.sql(statements)
        with pytest.raises(ConfigError, match="renamed to w"):
            pipeline.run(once=True)
        assert pipeline.query("from shop.t").column_names == ["id"]


class TestXA:
    @staticmethod
    def prepare(source, xid, statement):
        with source.connect() as branch:
            run(branch, f"xa start {xid}; {statement}; xa end {xid}; xa prepare {xid}")
            number = branch.thread_id()
        # On MariaDB it belongs to its connection until that is gone.
        while source.sql(f"select 1 from information_schema.processlist where id = {number}"):
            pass

    @pytest.mark.parametrize("restarts", [False, True])
    def test_a_transaction_counts_where_it_is_committed(self, source, restarts):
        pipeline = loaded(source)
        self.prepare(source, "'kept', 'branch', 7", "insert into t values (3, 'kept')")
        self.prepare(source, "'undone'", "insert into t values (4, 'undone')")
        source.sql("insert into t values (5, 'between'); flush binary logs")
        if restarts:
            catch_up(source, pipeline)
        source.sql("xa rollback 'undone'; xa commit 'kept', 'branch', 7")
        source.sql("xa start 'once'; insert into t values (6, 'once'); xa end 'once'; xa commit 'once' one phase")
        catch_up(source, pipeline)
        assert versions(pipeline) == [*FIRST, (5, "between", True), (3, "kept", True), (6, "once", True)]
        assert not read_again(pipeline)

    def test_a_transaction_that_was_prepared_before_the_first_load_arrives(self, source):
        source.create("t", "id int primary key, v text")
        self.prepare(source, "'early'", "insert into t values (1, 'a')")
        pipeline = source.project()
        pipeline.snapshot()
        source.sql("xa commit 'early'")
        catch_up(source, pipeline)

    @pytest.mark.parametrize("limit", [1 << 20, 1000], ids=["held", "too large to hold"])
    def test_a_large_transaction_arrives_whole(self, source, monkeypatch, limit):
        monkeypatch.setattr("cdc_mysql.binlog.transactions.MAX_BATCH_BYTES", limit)
        pipeline = loaded(source, batch={"max_rows": 50})
        self.prepare(source, "'large'", fill("t", range(3, 1000), "new"))
        source.sql("xa commit 'large'")
        catch_up(source, pipeline)
        assert rows(pipeline, "select count(distinct _valid_from) from shop_history.t where v = 'new'") == [(1,)]
        assert bool(read_again(pipeline)) == (limit == 1000)

    @only_mariadb
    def test_a_statement_is_not_forgotten_with_the_rows_that_are_too_many_to_hold(self, source, monkeypatch):
        monkeypatch.setattr("cdc_mysql.binlog.transactions.MAX_BATCH_BYTES", 1000)
        source.create("many", "id char(36) primary key")
        pipeline = loaded(source, batch={"max_rows": 50})
        with source.connect() as branch:
            writes = "update t set v = 'x'; insert into many select uuid() from seq_1_to_999"
            run(branch, f"set binlog_format = mixed; xa start 'x'; {writes}; xa end 'x'; xa prepare 'x'; xa commit 'x'")
        catch_up(source, pipeline)


@only_mariadb
def test_a_time_that_a_client_made_up_does_not_move_the_history_into_the_future(source):
    pipeline = loaded(source)
    source.sql("set timestamp = 2100000000; insert into t values (3, 'c')")
    catch_up(source, pipeline)
    assert rows(pipeline, "select max(_valid_from) <= now() from shop_history.t") == [(True,)]
