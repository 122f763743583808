"""Writes the bundled `refund` demo by recording its agent with `unspool run`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from unspool_demos import DEMOS, RERUN

START = 1777885200.0


def main():
    with tempfile.TemporaryDirectory() as folder:
        out, agent = Path(folder, "refund.jsonl"), ["-m", "unspool_demos.refund"]
        run = [sys.executable, "-m", "unspool_tui", "run", "--out", out]
        subprocess.run([*run, "--", sys.executable, *agent], check=True)
        header, *lines = map(json.loads, out.read_text().splitlines())
    # The same file on any machine, with a scripted clock.
    header["title"] = "Refund a leaking kettle"
    header["run"] |= {"command": ["python", *agent], "folder": ".", "utc_offset": 0}
    clock = header["time"] = START
    for number, line in enumerate(lines):
        seconds = round(0.6 + number % 3 * 0.35, 2) if "seconds" in line["wire"] else 0.12
        line["wire"] |= {"seconds": seconds} if "seconds" in line["wire"] else {}
        clock = line["time"] = round(clock + seconds, 3)
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in (header, *lines))
    DEMOS[RERUN].bundled_path.write_text(text)


if __name__ == "__main__":
    main()
