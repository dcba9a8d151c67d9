import os
import threading
from contextlib import closing
from urllib.parse import quote

import paramiko
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from cdc_engine.errors import ConfigError, SourceError, TransientError
from cdc_engine.extracts import FolderSpec, Layout, StillWritten
from cdc_files import open_folder, sftp
from tests.support.projects import eventually
from tests.support.sftp import PASSWORD, Line, OpenSSH, write_key

IN_URL = quote(PASSWORD, safe="")
MANY = 60_000
LARGE = "id,v\n" + "".join(f"{n},{n:060}\n" for n in range(MANY))


@pytest.fixture(scope="module")
def server():
    with OpenSSH() as started:
        yield started


@pytest.fixture(scope="module")
def stranger():
    """A server at which nobody should ever try to log in."""
    with OpenSSH() as started:
        yield started


class Remote:
    """Points `landing` at a folder of the server."""

    def __init__(self, landing, server, line):
        self.landing, self.server, self.line = landing, server, line
        landing.path = server.new_folder()
        server.authorize(write_key(landing.folder / "key"))
        self.known_hosts = landing.folder / "known_hosts"
        self.trust(server.host_key)
        self.connection = {"key_filename": "key", "known_hosts": "known_hosts"}

    def trust(self, key):
        self.known_hosts.write_text(f"[127.0.0.1]:{self.line.port} {key}\n")

    def url(self, login=""):
        return f"sftp://{self.server.user}{login}@127.0.0.1:{self.line.port}{self.landing.path}"

    def project(self, login="", settle="1ms", **options):
        source = {"path": self.url(login), "connection": self.connection, "settle": settle}
        return self.landing.project(source=source, **options)

    def folder(self):
        return closing(open_folder(FolderSpec("erp", self.url(), self.connection, self.landing.folder)))

    def names(self):
        with self.folder() as folder:
            return sorted(file.name for file in folder.list(3, ()))


@pytest.fixture
def remote(landing, server):
    with Line(server.port) as line:
        yield Remote(landing, server, line)


def test_files_load_once_and_are_archived_on_the_server_whatever_their_names(landing, remote):
    landing.path /= "in [new]"
    landing.put("t_20240101 [a] (1).csv", "id,v\n1,a\n2,b\n")
    landing.put("t_20240102 *é%41?.csv", "id,v\n1,c\n")
    landing.put("done/old/t_20240101 [a] (1).batch-1.csv", "another's")
    for folder in (landing.path, landing.path / "done/old"):
        folder.chmod(0o777)
    pipeline = remote.project(dated="t_%Y%m%d*", files="**/t*", archive="done/old")

    landing.run()
    landing.run()

    assert landing.timeline() == [("1", "a", 1, 2), ("1", "c", 2, None), ("2", "b", 1, 2)]
    assert remote.names() == [
        "done/old/t_20240101 [a] (1)-2.batch-1.csv",
        "done/old/t_20240101 [a] (1).batch-1.csv",
        "done/old/t_20240102 *é%41?.batch-2.csv",
    ]
    (landing.path / "done/old/t_20240101 [a] (1).batch-1.csv").unlink()
    assert pipeline.verify()["equal"]


def test_an_archive_is_made_by_its_url_and_one_that_is_refused_is_reported(landing, remote):
    landing.put("t.csv", "id,v\n1,a\n")
    (landing.path / "shut").mkdir(mode=0o555)
    remote.project(archive="shut")
    with pytest.raises(SourceError, match=r"t.csv is loaded, but cannot be moved to .*shut: Permission denied"):
        landing.run()
    assert landing.rows() == [("1", "a")]

    remote.project(archive=f"{remote.url()}/a/b")
    landing.run()
    assert remote.names() == ["a/b/t.batch-1.csv"]

    remote.project(archive="sftp://127.0.0.1:1/done")
    with pytest.raises(ConfigError, match="on another server"):
        landing.run()


@pytest.mark.parametrize("case", ["unknown", "changed", "revoked"])
def test_a_host_key_that_is_not_trusted_is_refused_before_any_login(landing, stranger, case):
    ended = stranger.log.count("[preauth]")
    with Line(stranger.port) as line:
        remote = Remote(landing, stranger, line)
        if case == "unknown":
            remote.known_hosts.unlink()
        elif case == "changed":
            remote.trust(write_key(landing.folder / "other"))
        else:
            remote.known_hosts.write_text(f"{remote.known_hosts.read_text()}@revoked * {stranger.host_key}\n")
        remote.project(login=f":{IN_URL}")
        done = landing.cdc("run", "--once")

    assert done.returncode == 1
    assert ("has changed to SHA256:" if case == "changed" else "is not in") in done.stderr
    assert "known_hosts" in done.stderr
    # Once a client has so much as named a user, the server's last line names it too.
    eventually(lambda: stranger.log.count("[preauth]") > ended)
    assert stranger.user not in stranger.log


def test_the_users_own_known_hosts_and_key_are_the_default(landing, remote, server, home):
    hashed = paramiko.HostKeys.hash_host(f"[127.0.0.1]:{remote.line.port}")
    others = f"# a comment\n@cert-authority *.example.com {server.host_key}\nbroken ssh-rsa x\n"
    (home / ".ssh/known_hosts").write_text(f"{others}{hashed}  {server.host_key}\n")
    (landing.folder / "key").rename(home / ".ssh/id_ed25519")
    remote.connection = {}
    landing.put("t.csv", "")
    assert remote.names() == ["t.csv"]

    (home / ".ssh/id_ed25519").unlink()
    with pytest.raises(SourceError, match="refused the login"):
        remote.names()


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_a_key_with_a_passphrase(landing, remote, server, kind):
    key = rsa.generate_private_key(65537, 2048) if kind == "rsa" else ec.generate_private_key(ec.SECP256R1())
    public = write_key(landing.folder / "key", key, "open sesame")
    with pytest.raises(ConfigError, match="passphrase is wrong"):
        remote.names()
    remote.connection["passphrase"] = "open sesame"
    with pytest.raises(SourceError, match="refused the login"):
        remote.names()
    server.authorize(public)
    assert remote.names() == []


@pytest.mark.parametrize("command", [["check"], ["run", "-v"]])
@pytest.mark.parametrize(("login", "said"), [(f"{IN_URL}2", "refused the login"), (PASSWORD, "not a valid URL")])
def test_a_failed_login_never_shows_the_password(landing, remote, command, login, said):
    del remote.connection["key_filename"]
    remote.project(login=f":{login}")

    done = landing.cdc(*command)

    output = done.stdout + done.stderr
    assert done.returncode
    assert said in output
    assert "s3cret" not in output
    assert "Traceback" not in output


def test_a_password_logs_in_from_the_url_or_from_connection(landing, remote):
    del remote.connection["key_filename"]
    remote.project(login=f":{IN_URL}")
    landing.load("t.csv", "id,v\n1,a\n")
    assert landing.rows() == [("1", "a")]

    remote.connection["password"] = PASSWORD
    assert remote.names() == ["t.csv"]


def test_a_name_can_be_any_bytes(landing, remote):
    landing.put(os.fsdecode(b"t\xe9.csv"), "id,v\n1,a\n")
    landing.put(r"t\xe9.csv", "id,v\n2,b\n")
    remote.project(mode="append", archive="done")
    landing.run()
    assert landing.rows() == [("1", "a"), ("2", "b")]
    assert remote.names() == [r"done/t\x5cxe9.batch-1.csv", r"done/t\xe9.batch-2.csv"]


def test_a_long_listing_is_whole_or_fails(landing, remote):
    names = sorted(landing.put(f"t{n}.csv", "").name for n in range(500))
    assert remote.names() == names
    remote.line.cut_after(30_000)
    with pytest.raises(TransientError):
        remote.names()


def test_check_tries_the_newest_file_and_names_a_missing_folder(landing, remote):
    landing.put("t.csv", "id,v\n1,x\n")
    remote.project(columns={"v": "int"}, archive="done")
    done = landing.cdc("check")
    assert done.returncode == 0
    assert "Line 2 of t.csv would be rejected" in done.stdout
    assert os.listdir(landing.path) == ["t.csv"]  # noqa: PTH208

    landing.path /= "absent"
    remote.project()
    done = landing.cdc("check")
    assert done.returncode == 1
    assert f"{landing.path} does not exist" in "".join(done.stdout.splitlines())


def test_links_are_followed_and_a_pipe_is_no_file(landing, remote):
    landing.put("real/t.csv", "id\n1\n")
    for name, target in {"file.csv": "real/t.csv", "folder": "real", "dangling.csv": "gone"}.items():
        (landing.path / name).symlink_to(target)
    os.mkfifo(landing.path / "pipe.csv")
    assert remote.names() == ["file.csv", "folder/t.csv", "real/t.csv"]


def test_a_file_that_the_server_will_not_send_is_held(landing, remote):
    file = landing.put("t.csv", "id,v\n1,a\n")
    file.chmod(0)
    remote.project()
    with pytest.raises(SourceError, match="the server refuses to send it"):
        landing.run()
    file.chmod(0o644)
    landing.run()
    assert landing.rows() == [("1", "a")]


def test_a_file_that_is_still_being_uploaded_loads_once_and_whole(landing, remote, monkeypatch):
    file, rest = landing.put("t.csv", "id,v\n1,a\n"), ["2,b\n", "3,c\n"]
    landing.put("t2.csv.filepart", "id,v\n9,z\n")
    download = sftp.Sftp.download

    def overtaken(*arguments):
        download(*arguments)
        if rest:
            file.write_text(file.read_text() + rest.pop(0))

    monkeypatch.setattr(sftp.Sftp, "download", overtaken)
    remote.project()
    landing.run()

    assert landing.rows("select id, _batch_id from erp_history.t order by id") == [("1", 1), ("2", 1), ("3", 1)]


@pytest.mark.parametrize("size", [0, 1, sftp.BLOCK, sftp.BLOCK * sftp.IN_FLIGHT * 2 + 1])
@pytest.mark.parametrize("block", [sftp.BLOCK, 1 << 19], ids=["whole answers", "short answers"])
def test_a_download_is_exact(landing, remote, monkeypatch, tmp_path, size, block):
    monkeypatch.setattr(sftp, "BLOCK", block)
    file = landing.put("t", os.urandom(size))
    files, _ = sftp.connect(FolderSpec("erp", remote.url(), remote.connection, landing.folder))
    with (tmp_path / "copy").open("wb") as copy:
        files.download(str(file), copy)
    files.disconnect()
    assert (tmp_path / "copy").read_bytes() == file.read_bytes()


def test_a_file_that_goes_after_it_was_listed_is_not_held(landing, remote):
    file = landing.put("t.csv", "id\n1\n")
    with remote.folder() as folder:
        (listed,) = folder.list(1, ())
        file.unlink()
        with pytest.raises(StillWritten), folder.open(listed, Layout()):
            pass


def test_a_download_that_is_cut_is_made_again(landing, remote):
    landing.put("t.csv", LARGE)
    remote.project()
    remote.line.cut_after(len(LARGE) // 4)
    before = set(threading.enumerate())

    landing.run()

    assert remote.line.struck.is_set()
    assert landing.rows("select count(*), max(_batch_id) from erp_history.t") == [(MANY, 1)]
    assert landing.rejects() == []
    eventually(lambda: set(threading.enumerate()) <= before, 10)


def test_a_server_that_falls_silent_is_given_up_and_tried_again(landing, remote, monkeypatch):
    monkeypatch.setattr(sftp, "PATIENCE", 3)
    landing.put("t.csv", LARGE)
    remote.line.stall_after(len(LARGE) // 4)
    with remote.folder() as folder:
        (file,) = folder.list(1, ())
        with pytest.raises(TransientError, match="did not answer"), folder.open(file, Layout()):
            pass
        monkeypatch.setattr(sftp, "PATIENCE", 30)
        assert folder.list(1, ()) == [file]


@pytest.mark.parametrize("after", range(0, 2400, 200))
def test_a_line_that_drops_during_the_login_is_not_a_refusal(remote, after):
    remote.line.cut_after(after)
    with pytest.raises(TransientError):
        remote.names()


def test_a_replicator_outlives_its_server(landing, remote, server, running):
    landing.put(1, "id,v\n1,a\n")
    remote.project(dated="t_%Y%m%d*", every="100ms")
    with running() as (process, log):
        eventually(lambda: "watching" in log())
        server.stop()
        try:
            remote.line.cut()
            eventually(lambda: log().count("trying again") >= 2)
            landing.put(2, "id,v\n1,b\n")
            assert landing.rows() == [("1", "a")]
        finally:
            server.start()
        eventually(lambda: landing.rows() == [("1", "b")])
        process.terminate()
        assert process.wait(30) == 0
    assert "Traceback" not in log()


def test_a_stop_does_not_wait_for_the_first_look(remote, running):
    remote.project()
    remote.line.stall_after(0)
    with running() as (process, _):
        assert remote.line.struck.wait(60)
        process.terminate()
        assert process.wait(10) == 0


@pytest.mark.parametrize("during", ["login", "download"])
def test_a_stop_does_not_wait_for_a_silent_server(landing, remote, running, during):
    remote.project(every="100ms")
    with running() as (process, log):
        eventually(lambda: "watching" in log())
        if during == "login":
            remote.line.cut()
            remote.line.stall_after(0)
        else:
            remote.line.stall_after(len(LARGE) // 4)
            landing.put("t.part", LARGE).rename(landing.path / "t.csv")
        assert remote.line.struck.wait(60)
        process.terminate()
        assert process.wait(10) == 0
    assert "Traceback" not in log()
    assert landing.rows("from _cdc.files") == []
