"""Where the server listens, and whom it answers."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from cdc_engine.errors import ConfigError
from cdc_engine.web import server, site
from cdc_engine.web.address import listen
from tests.support.landing import Landing, csv
from tests.support.projects import eventually
from tests.web.reports import port_of, report, showing
from tests.web.support import get


@pytest.mark.parametrize(
    ("address", "host"),
    [(0, "127.0.0.1"), ("0", "127.0.0.1"), (":0", "127.0.0.1"), ("localhost:0", "127.0.0.1"), ("[::1]:0", "::1")],
)
def test_it_listens_only_where_it_is_told(address, host):
    with showing(report(), address) as listener:
        assert listener.socket.getsockname()[0] == host
        assert get(port_of(listener), "/healthz", host).status == 200
        assert listener.url == f"http://{f'[{host}]' if ':' in host else host}:{port_of(listener)}/"


@pytest.mark.parametrize("address", ["", "web", "70000", "-1", "::1:80", "localhost:", "http://localhost:80", "0:80"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(ConfigError, match="is not an address") as error:
        listen(address)
    assert "[::1]:8080" in error.value.remedy


def test_a_taken_port_is_an_error_before_anything_is_made(tmp_path):
    landing = Landing(tmp_path)
    landing.project()
    landing.put("t.csv", csv("1,a"))
    before = set(tmp_path.rglob("*"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for command in ("run", "demo"):
            done = landing.cdc(command, "--http", port)
            assert (done.returncode, done.stdout) == (2, "")
            assert done.stderr.startswith(f"Error: --http cannot listen at `{port}`: address already in use.\nStop")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"http": 0, "stuck_after": 3}, "10 seconds or more"),
        ({"http": 0, "stuck_after": float("nan")}, "10 seconds or more"),
        ({"stuck_after": 60}, "Add --http"),
    ],
)
def test_a_patience_that_cannot_work_is_refused(tmp_path, options, words):
    with pytest.raises(ConfigError, match=words):
        Landing(tmp_path).project().run(**options)


def test_a_run_that_ends_frees_its_port(tmp_path):
    landing = Landing(tmp_path)
    landing.put("t.csv", csv("1,a"))
    listener = socket.create_server(("127.0.0.1", 0))
    landing.project().run(once=True, http=listener)
    assert listener.fileno() == -1
    assert landing.rows() == [("1", "a")]


def test_a_run_without_http_loads_none_of_it(tmp_path):
    Landing(tmp_path).project()
    program = "import sys, cdc_engine; cdc_engine.Pipeline.from_file().run(once=True); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    ).stdout.split()
    assert "cdc_engine.runtime.watch" in loaded
    assert not {"prometheus_client", "cdc_engine.web", "cdc_engine.runtime.monitor"} & set(loaded)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:1", "LOCALHOST.", "127.0.0.1", "[::1]:80")),
        *((host, 421) for host in ("other.example", "localhost.other.example:80", "127.0.0.1.other.example")),
    ],
)
def test_on_loopback_it_answers_only_to_its_own_names(host, status):
    with showing(report()) as listener:
        for path in ("/", "/page.json", "/metrics", "/healthz"):
            assert get(port_of(listener), path, Host=host).status == status


def test_it_serves_its_own_paths_and_only_reads():
    with showing(report()) as listener:
        port = port_of(listener)
        assert "default-src 'none'" in get(port, "/?from=mail").headers["Content-Security-Policy"]
        assert [get(port, path).status for path in ("/page.js", "/site.py", "/../site.py")] == [200, 404, 404]
        assert get(port, "/healthz", method="POST").status == 501
        head = get(port, "/healthz", method="HEAD")
        assert (head.status, head.text) == (200, "")


def test_more_clients_make_no_more_work(monkeypatch):
    monkeypatch.setattr(site, "REUSE", 3600)
    asked = []
    shown = site.Site(lambda: asked.append(1) or report(), list)
    assert len({shown.answer("/metrics") for _ in range(20)}) == len(asked) == 1


def test_idle_clients_neither_block_others_nor_pile_up(monkeypatch):
    def is_answered():
        try:
            return get(port, "/healthz").status == 200
        except ConnectionError:
            return False

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(server._Handler, "timeout", None)
    with showing(report()) as listener:
        port = port_of(listener)
        with ExitStack() as idle:
            for _ in range(2):
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
            assert is_answered()
            eventually(lambda: idle.enter_context(socket.create_connection(("127.0.0.1", port))) and not is_answered())
        eventually(is_answered)
