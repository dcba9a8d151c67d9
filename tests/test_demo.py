import re
import signal
import subprocess

import pytest

from tests.support.projects import CDC, eventually
from tests.web.support import get, samples


@pytest.mark.slow
def test_the_demo_shows_changes_reaching_the_star_and_a_question_about_the_past(tmp_path):
    done = subprocess.run([*CDC, "demo"], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    totals = re.findall(r"revenue is (\S+) in the shop, and (\S+) in the star", done.stdout)
    assert len(set(totals)) == 5
    assert all(in_shop == in_star for in_shop, in_star in totals)
    then, now = done.stdout.partition("--as-of")[2].split("And now:")
    assert re.search(r"Lisbon +298", then)
    assert re.search(r"Porto +323", now)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_with_http_the_demo_keeps_selling_until_it_is_interrupted(tmp_path):
    def sales():
        return samples(get(port, "/metrics").text).get(("cdc_model_rows", "star.fact_sales"), 0)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*CDC, "demo", "--http", "0"], cwd=tmp_path, **pipes) as demo:
        try:
            port = int(next(found for line in demo.stdout if (found := re.search(r"127.0.0.1:(\d+)/", line)))[1])
            first = eventually(sales)
            eventually(lambda: sales() > first)
            assert "<title>" in get(port, "/").text
            demo.send_signal(signal.SIGINT)
            said, errors = demo.communicate(timeout=60)
        finally:
            demo.kill()

    assert (demo.returncode, errors) == (0, "")
    assert "are gone again" in said
    assert list(tmp_path.iterdir()) == []
