import re
import subprocess

import pytest

from tests.support.projects import CDC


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
