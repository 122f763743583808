"""The benchmark: `python tests/benchmarks [PART...]`. It is not a test, and asserts no time."""

import argparse
import os
import platform
import tempfile
import time
from pathlib import Path

PARTS = ("engine", "screen", "proxy", "why", "opening", "peers", "shapes")
# These run only when they are named.
LONG_PARTS = ("ten_million",)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS + LONG_PARTS)}"
    )
    parser.add_argument("--steps", type=int, default=1_000_000, help="of the main workload")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the generated logs here, and reuse them")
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
            __import__(f"{part}_part").run(folder, given.steps, given.seed)
            print(f"\nThis part took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
