"""A restore finds the archive of a folder on an SFTP server."""

import pytest

from tests.files.remote.conftest import home  # noqa: F401
from tests.files.remote.test_sftp import remote, server  # noqa: F401
from tests.support.landing import csv


@pytest.mark.parametrize("archive", ["do ne", "{}/old/done"])
def test_files_that_were_archived_since_are_loaded_again(landing, remote, archive):  # noqa: F811
    pipeline = remote.project(archive=archive.format(landing.path))
    landing.load("t_1.csv", csv("1,a"))
    path = pipeline.backup(landing.folder / "b")
    landing.load("t_2.csv", csv("1,b"))
    pipeline.restore(path)
    assert landing.rows() == [("1", "b")]
    assert [table["result"] for table in pipeline.verify()["tables"]] == ["equal"]
