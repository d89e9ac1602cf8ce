"""Lets a build under Wine use Zig, whose own Windows build does not run there.

Under Wine this file is ``python -m ziglang``, and leaves its arguments in the folder that ZIG_RELAY
names. On Linux, ``zig_relay.py WHEELS COMMAND...`` puts a wheel of that stand-in into the folder
WHEELS and runs COMMAND. Meanwhile it gives each request to Linux's Zig, with Windows as the target.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path


def post(path: Path, message: object) -> None:
    path.with_suffix(".draft").write_text(json.dumps(message))
    path.with_suffix(".draft").replace(path)


def ask() -> int:
    folder = Path(os.environ["ZIG_RELAY"])
    post(folder / "request", [os.getcwd(), *sys.argv[1:]])
    while not (folder / "status").exists():
        time.sleep(0.05)
    status = int((folder / "status").read_text())
    (folder / "status").unlink()
    return status


def write_wheel(folder: Path) -> None:
    with zipfile.ZipFile(folder / "ziglang-0-py3-none-any.whl", "w") as wheel:
        wheel.write(__file__, "ziglang/__main__.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: ziglang\nVersion: 0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"ziglang-0.dist-info/{name}", text)


def with_linux_paths(argument: str) -> str:
    drives = Path(os.environ["WINEPREFIX"], "dosdevices")
    argument = argument.replace("\\", "/")
    return re.sub(r"([A-Za-z]):/", lambda drive: f"{drives}/{drive[1].lower()}:/", argument)


def serve(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        request = Path(folder, "request")
        build = subprocess.Popen(command, env={**os.environ, "ZIG_RELAY": f"Z:{folder}"})
        while build.poll() is None:
            time.sleep(0.05)
            if request.exists():
                cwd, *arguments = map(with_linux_paths, json.loads(request.read_text()))
                request.unlink()
                zig = [sys.executable, "-m", "ziglang", *arguments, "-target", "x86_64-windows-gnu"]
                post(Path(folder, "status"), subprocess.call(zig, cwd=cwd))
        return build.returncode


if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit(ask())
    write_wheel(Path(sys.argv[1]))
    sys.exit(serve(sys.argv[2:]))
