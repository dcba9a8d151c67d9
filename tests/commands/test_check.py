from tests.support.checks import made_on


def table(sql):
    return {"kind": "table", "key": "id", "sql": sql}


def test_check_names_each_capture_and_plan_and_changes_nothing(source):
    source.sql("create table t (id int primary key, v text)")
    source.project(models={"copy": table("select * from shop.t"), "top": table("select * from shop.t limit 3")})

    done = source.cdc("check")

    assert done.returncode == 0
    assert "shop.t  log" in done.stdout
    assert "incremental by id" in done.stdout
    assert "recomputed and merged, because it uses LIMIT" in done.stdout
    assert made_on(source) == []
    assert [path.name for path in source.folder.iterdir()] == ["cdc.yaml"]


def test_check_finds_every_faulty_model_in_one_go(source):
    source.sql("create table t (id int primary key, v text)")
    models = {
        "syntax": table("select id from shop.t where"),
        "clock": table("select id, now() as seen from shop.t"),
        "column": table("select id, w from shop.t"),
        "dependant": table("select id from star.syntax"),
    }
    source.project(models=models)

    done = source.cdc("check")

    assert done.returncode == 2
    blamed = [line.split()[2].rstrip(":") for line in done.stdout.splitlines() if line.startswith("Problem:")]
    assert blamed == ["syntax", "clock", "column"]
    assert "3 problems found." in done.stdout
