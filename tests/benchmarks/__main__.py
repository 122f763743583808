"""The benchmark: `python tests/benchmarks [PART...]`. It is not a test, and asserts no time."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

PARTS = ("engine", "screen", "proxy", "why", "opening", "peers", "shapes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--steps", type=int, default=1_000_000, help="of the main workload")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the generated logs here, and reuse them")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="unspool-benchmark-") as scratch:
        for name in ("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
            os.environ[name] = scratch
        # An installed package has its bytecode; without it every start would compile.
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(scratch, "bytecode"))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        folder = given.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
        for part in given.parts or PARTS:
            print(f"\n## {part}\n", flush=True)
            __import__(f"{part}_part").run(folder, given.steps, given.seed)


if __name__ == "__main__":
    main()
