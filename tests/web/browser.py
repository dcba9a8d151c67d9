"""Chromium: the machine's, or else Debian's, unpacked into the cache as the servers are."""

import os
import shutil
from functools import partial

from cdc_engine.demo.servers import cache

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def launch_options():
    if installed := shutil.which("chromium"):
        return {"executable_path": installed, "args": _OFFLINE}
    root = cache.folder() / "debian-chromium"
    program = root / "usr/lib/chromium/chromium"
    cache.obtain(
        "Chromium",
        lambda: program if program.exists() else None,
        partial(cache.from_debian, root, ["chromium", "fonts-dejavu-core"]),
        remedy="Put `chromium` on PATH.",
    )
    (fonts := root / "fonts.conf").write_text(f"<fontconfig><dir>{root}/usr/share/fonts</dir></fontconfig>")
    folders = [folder for pattern in ("usr/lib/*-linux-gnu*", "lib/*-linux-gnu*") for folder in root.glob(pattern)]
    libraries = [path for folder in folders for path in (folder, folder / "pulseaudio", folder / "nss")]
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, libraries)), "FONTCONFIG_FILE": str(fonts)}
    return {"executable_path": program, "args": _OFFLINE, "env": os.environ | variables}
