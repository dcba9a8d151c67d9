"""`cdc check` names what is wrong with the warehouse, and nothing prints its password."""

import pytest

from cdc_engine.cli.main import main
from tests.warehouse.team import PASSWORD, table


@pytest.fixture
def cdc(shop, monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["cdc", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        output = "".join(capsys.readouterr())
        assert PASSWORD[:6] not in output
        assert PASSWORD[-6:] + "!" not in output
        return ending.value.code, output

    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    monkeypatch.chdir(shop.folder)
    return call


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}!"), "password authentication failed"),
        (lambda url: f"{url}_missing", "does not exist"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}@{PASSWORD}"), "not a valid PostgreSQL URL"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}/{PASSWORD}"), "not a valid PostgreSQL URL"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}%zz"), "not a valid PostgreSQL URL"),
        (lambda url: f"{url}?unheard_of=1", "not a valid PostgreSQL URL"),
        (lambda url: url.replace("postgresql", "oracle"), "that kind of warehouse"),
    ],
)
def test_a_wrong_url_is_reported_without_its_password(shop, team, cdc, spoil, problem):
    team.project(shop)
    config = shop.folder / "cdc.yaml"
    config.write_text(config.read_text().replace(team.url, spoil(team.url)))
    for command in (["check"], ["status"], ["snapshot"], ["query", "select 1"]):
        status, output = cdc(*command)
        assert status
        assert problem in output


def test_the_statements_that_check_gives_mend_missing_rights(shop, team, cdc):
    models, other = {"m": table("select * from shop.t")}, team.role("other")
    pipeline = shop.project(warehouse=team.url_as(other), models=models, grants=[f"{team.name}_new"])
    assert "needs CREATE and TEMPORARY" in cdc("snapshot")[1]
    status, output = cdc("check")
    assert status == 1
    assert "2 problems found" in output
    for finding in pipeline.check().sources["(the warehouse)"]:
        team.sql(*finding.statements)
    assert not cdc("check")[0]
    pipeline.snapshot()

    pipeline = team.project(shop, models=models)
    (finding,) = pipeline.check().sources["(the warehouse)"]
    team.sql(*finding.statements)
    pipeline.rebuild()
