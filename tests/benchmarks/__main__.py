"""The benchmark: `python tests/benchmarks [PART...]`. It is not a test, and asserts no time."""

import argparse
import contextlib
import io
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

PARTS = ("engine", "screen", "proxy", "why", "opening", "peers", "shapes")
# These run only when they are named.
LONG_PARTS = ("ten_million",)


class Tee(io.StringIO):
    def __init__(self, stream):
        super().__init__()
        self._stream = stream

    def write(self, text):
        print(text, end="", file=self._stream, flush=True)
        return super().write(text)


def put_in_page(page, part, printed):
    """Replace what stands between the part's two comments."""
    start, end = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{printed}\n{end}{rest.split(end)[1]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS + LONG_PARTS)}"
    )
    parser.add_argument("--steps", type=int, default=1_000_000, help="of the main workload")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the generated logs here, and reuse them")
    parser.add_argument("--into", type=Path, help="also put each part's table in this page")
    given = parser.parse_args()
    if unknown := set(given.parts) - {*PARTS, *LONG_PARTS}:
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="unspool-benchmark-") as scratch:
        for name in ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
            os.environ[name] = scratch
        # An installed package has its bytecode; without it every start would compile.
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("UNSPOOL_CACHE_MB", None)
        folder = (given.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
        for part in given.parts or PARTS:
            print(f"\n## {part}\n", flush=True)
            started = time.monotonic()
            # No part may find an index that an earlier one has left.
            os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=scratch)
            with contextlib.redirect_stdout(Tee(sys.stdout)) as printed:
                __import__(f"{part}_part").run(folder, given.steps, given.seed)
            if given.into:
                put_in_page(given.into, part, printed.getvalue())
            print(f"\nThis part took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
