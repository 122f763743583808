"""Writes docs/screenshot.svg by driving the debugger on the demo."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from unspool_demos import DEMOS
from unspool_tui.app import UnspoolApp
from unspool_tui.launch import Launch

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "screenshot.svg"
KEYS = ["3", "down", "w", "b", "enter", "W"]


async def take():
    app = UnspoolApp(Launch([Path("order.jsonl")]))
    async with app.run_test(size=(132, 34)) as pilot:
        while app.debugger is None or not app.debugger.session.first_read_done:
            await pilot.pause()
        for key in KEYS:
            await pilot.press(key)
            await pilot.pause(0.3)
        return app.export_screenshot()


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["HOME"] = os.environ["XDG_DATA_HOME"] = folder
        shutil.copy(DEMOS["order"].bundled_path, "order.jsonl")
        os.utime("order.jsonl", (0, 0))
        picture = asyncio.run(take())
    # Without the web fonts the picture loads nothing from anywhere.
    picture = re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL)
    picture = picture.replace(
        "Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace"
    )
    PICTURE.write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1), encoding="utf-8")


if __name__ == "__main__":
    main()
