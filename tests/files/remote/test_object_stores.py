import gzip
from contextlib import closing
from uuid import uuid4

import fsspec
import pytest
import s3fs
from moto.server import ThreadedMotoServer

from cdc_engine.errors import ConfigError, SourceError, TransientError
from cdc_engine.extracts import FolderSpec
from cdc_files import open_folder
from tests.support.projects import eventually
from tests.support.sftp import Line


@pytest.fixture(scope="module")
def s3_port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


class Bucket:
    def __init__(self, landing, port=None):
        self.landing, self.name, self.connection = landing, f"b{uuid4().hex}", {}
        self.url = f"{'s3' if port else 'memory'}://{self.name}"
        options = {}
        if port:
            login = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": f"http://127.0.0.1:{port}"}
            self.connection = login | {"client_kwargs.region_name": "eu-west-1", "anon": False}
            options = login | {"client_kwargs": {"region_name": "eu-west-1"}, "use_listings_cache": False}
        self.files, self._root = fsspec.url_to_fs(self.url, **options)
        self.files.mkdir(self._root)

    def project(self, folder="in", **options):
        return self.landing.project(source={"path": f"{self.url}/{folder}", "connection": self.connection}, **options)

    def put(self, name, content):
        self.files.pipe_file(f"{self._root}/{name}", content.encode() if isinstance(content, str) else content)

    def names(self):
        return sorted(name.removeprefix(f"{self._root}/") for name in self.files.find(self._root))


@pytest.fixture
def s3(landing, s3_port):
    return Bucket(landing, s3_port)


@pytest.fixture(params=["memory", "s3"])
def bucket(request, landing):
    return Bucket(landing) if request.param == "memory" else request.getfixturevalue("s3")


@pytest.mark.parametrize("archive", ["done", "{url}/in/done"])
def test_files_load_once_and_are_archived_whatever_their_names(landing, bucket, archive):
    bucket.put("in/t_20240101 [a].csv", "id,v\n1,a\n2,b\n")
    bucket.put("in/x/t_20240102 *.csv.gz", gzip.compress(b"id,v\n1,c\n"))
    # As patterns, those names would match these.
    bystanders = ["in/t_20240101 a.csv", "in/x/t_20240102 b.csv.gz"]
    for name in bystanders:
        bucket.put(name, "another's")
    files = "**/t_* ???.csv"
    bucket.project(dated="t_%Y%m%d*", files=files, archive=archive.format(url=bucket.url))
    landing.run()
    with closing(open_folder(FolderSpec("erp", f"{bucket.url}/in", as_text(bucket.connection)))) as folder:
        assert folder.move(folder.find("x/t_20240102 *.csv.gz"), "done", "*.gz") == "done/*.gz"
    landing.run()

    assert landing.timeline() == [("1", "a", 1, None), ("2", "b", 1, None)]
    assert bucket.names() == ["in/done/*.gz", "in/done/t_20240101 [a].batch-1.csv", *bystanders]
    assert landing.pipeline.verify()["equal"]


def test_new_content_of_the_same_size_restates_a_file(landing, bucket):
    bucket.project(dated="t_%Y%m%d*")
    for value in "ab":
        bucket.put("in/t_20240101.csv.gz", gzip.compress(f"id,v\n1,{value}\n".encode()))
        landing.run()
    assert landing.timeline() == [("1", "b", 1, None)]


def test_a_prefix_without_files_is_empty_and_a_missing_bucket_is_an_error(landing, s3):
    assert s3.project().check().passed
    s3.files.rmdir(s3.name)
    s3.project()
    done = landing.cdc("check")
    assert done.returncode == 1
    assert f"{s3.name} does not exist" in done.stdout


def test_the_marker_of_a_folder_is_no_file(landing, s3):
    for key in ("in/", "in/sub/"):
        s3.files.call_s3("put_object", Bucket=s3.name, Key=key)
    s3.put("in/sub/t.csv", "id,v\n1,a\n")
    s3.project(files="**")
    landing.run()
    assert landing.rows("select name from _cdc.files") == [("sub/t.csv",)]


def test_an_archive_in_a_missing_bucket_is_reported_and_not_made(landing, s3):
    s3.put("in/t.csv", "id,v\n1,a\n")
    s3.project(archive=f"{s3.url}-2/done")
    with pytest.raises(SourceError, match="is loaded, but cannot be moved"):
        landing.run()

    s3.files.mkdir(f"{s3.name}-2")
    landing.run()
    assert s3.files.find(f"{s3.name}-2") == [f"{s3.name}-2/done/t.batch-1.csv"]
    assert s3.names() == []
    assert landing.pipeline.verify()["equal"]


def test_a_file_that_may_not_be_deleted_is_copied_only_once(landing, s3, monkeypatch):
    async def refuse(*_):
        raise PermissionError("Access Denied for dummy-secret")

    monkeypatch.setattr(s3fs.S3FileSystem, "_rm_file", refuse)
    s3.put("in/t.csv", "id,v\n1,a\n")
    s3.project(archive="../done")
    for _ in range(2):
        with pytest.raises(SourceError, match=r"Access Denied for \*\*\*"):
            landing.run()
    assert s3.names() == ["done/t.batch-1.csv", "in/t.csv"]


def test_a_download_that_is_cut_is_made_again(landing, s3, s3_port):
    s3.put("in/t.csv", "id,v\n" + "".join(f"{n},{n:060}\n" for n in range(20_000)))
    with Line(s3_port) as line:
        s3.connection["endpoint_url"] = f"http://127.0.0.1:{line.port}"
        s3.project()
        line.cut_after(500_000)
        landing.run()
    assert line.struck.is_set()
    assert landing.rows("select count(*), max(_batch_id) from erp_history.t") == [(20_000, 1)]


def test_a_stop_does_not_wait_for_a_silent_store(landing, s3, s3_port, running):
    with Line(s3_port) as line:
        s3.connection |= {"endpoint_url": f"http://127.0.0.1:{line.port}"}
        s3.project(every="100ms")
        with running() as (process, log):
            eventually(lambda: "watching" in log())
            line.stall_after(0)
            assert line.struck.wait(60)
            process.terminate()
            assert process.wait(10) == 0
    assert "Traceback" not in log()


@pytest.mark.parametrize("path", ["nosuch://a/b", "simplecache::memory://a"])
def test_a_scheme_that_cannot_be_used_is_a_mistake_in_the_project(path):
    with pytest.raises(ConfigError, match="`path` of source erp cannot be opened"):
        open_folder(FolderSpec("erp", path, {})).list(1, ())


def test_a_missing_folder_may_yet_come():
    with pytest.raises(TransientError, match="/absent does not exist"):
        open_folder(FolderSpec("erp", "memory://absent", {})).list(1, ())


def as_text(connection):
    return {key: str(value) for key, value in connection.items()}
