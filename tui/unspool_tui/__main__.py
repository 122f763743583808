"""The entry point. It tunes the garbage collector, which the library leaves to its host."""

import gc
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Imports and indexing make a great many objects and next to no garbage.
    gc.set_threshold(200_000, 20, 100)
    try:
        from unspool_tui.cli import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # Spares the last collection, at exit.
    sys.exit(status)


if __name__ == "__main__":
    main()
