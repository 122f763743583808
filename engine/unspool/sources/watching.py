"""Hints that files have changed. Polling makes up for the hints that never come."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

# The watcher wakes once a step, so a shorter one costs idle CPU.
_STEP_MS = 20
_DEBOUNCE_MS = 40
_STOP_WAIT_SECONDS = 2


class Watcher:
    """Calls `changed` from a thread of its own with the resolved paths that events name."""

    def __init__(self, changed: Callable[[set[str]], None]) -> None:
        self._changed = changed
        self._stop = threading.Event()
        self._watched: set[tuple[Path, bool]] = set()
        self._threads: list[threading.Thread] = []

    def watch_file(self, path: Path) -> None:
        # A watch on the file itself goes silent once the file is replaced.
        self._watch(Path(os.path.realpath(path)).parent, recursive=False)

    def watch_folder(self, folder: Path) -> None:
        self._watch(Path(os.path.realpath(folder)), recursive=True)

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(_STOP_WAIT_SECONDS)

    def _watch(self, folder: Path, *, recursive: bool) -> None:
        covered = any(
            (deep and folder.is_relative_to(watched)) or (watched, deep) == (folder, recursive)
            for watched, deep in self._watched
        )
        if covered or not folder.is_dir() or os.environ.get("UNSPOOL_POLL"):
            return
        self._watched.add((folder, recursive))
        thread = threading.Thread(target=self._run, args=(folder, recursive), daemon=True)
        self._threads.append(thread)
        thread.start()

    def _run(self, folder: Path, recursive: bool) -> None:
        import watchfiles  # It is slow to import, and only following needs it.

        try:
            for changes in watchfiles.watch(
                folder,
                watch_filter=None,
                step=_STEP_MS,
                debounce=_DEBOUNCE_MS,
                stop_event=self._stop,
                recursive=recursive,
                raise_interrupt=False,
                ignore_permission_denied=True,
                force_polling=False,  # Under WSL it would poll, on top of our own polling.
            ):
                self._changed({path for _, path in changes})
        except (OSError, RuntimeError, UnicodeError):
            return  # Out of watches, or the folder is gone: polling carries on alone.
