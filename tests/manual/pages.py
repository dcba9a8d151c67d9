"""Reads the manual's pages, and does what they tell a reader to do."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(r"(?ms)(?P<lead>.*?)^```(?P<kind>\w+)\n(?P<body>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?")
_FILE = re.compile(r"(?i)(save this as|add this to) `([\w.]+)`:\s*$")
# The pages' own dates are in 2024 or before. A later time comes from the clock.
_CLOCK_TIME = re.compile(r"20(2[5-9]|[3-9]\d)-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?")


def follow(page, folder):
    """Saves each file and runs each `sh` block, which must print the `text` block after it. Returns how many ran."""
    ran = 0
    for block in _BLOCK.finditer((ROOT / "docs" / page).read_text()):
        if block["kind"] == "sh":
            result = shell(block["body"], folder)
            assert result.returncode == (1 if "exits with 1" in block["lead"] else 0), block["body"] + result.stderr
            assert _comparable(result.stdout) == _comparable(block["shown"] or ""), block["body"] + result.stdout
            ran += 1
        else:
            verb, name = _FILE.search(block["lead"]).groups()
            with (folder / name).open("a" if verb.lower().startswith("add") else "w") as file:
                file.write(block["body"])
    return ran


def shell(script, folder):
    environment = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


def _comparable(output):
    """Without the clock's times, or the widths of columns, which depend on them."""
    return [re.sub("--+", "--", line).split() for line in _CLOCK_TIME.sub("now", output).splitlines()]
