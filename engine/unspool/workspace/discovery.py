"""Finding the logs in the files, folders and pipes that were opened, and noticing changes."""

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from unspool.adapter.format import Access, Format
from unspool.errors import OverLimit, SourceError
from unspool.formats import BUILT_IN
from unspool.model.origin import Origin
from unspool.replay.faults import explain_fault
from unspool.slices import Work, advance
from unspool.sources.folder import files_in, is_searched
from unspool.sources.open_file import OpenFile
from unspool.sources.source import Signature, is_pipe, signature_of
from unspool.storage.folders import real
from unspool.storage.fork_list import ForkFinder, KnownFork, forks_from
from unspool.workspace.catalog import Place
from unspool.workspace.detection import Detected, NotALog, UndetectedPipe, detect_file
from unspool.workspace.feed import spans_of
from unspool.workspace.scheduler import Scheduler

# Forks count as lying this deep, so that one with its origin's id never takes that id from it.
_FORK_DEPTH = 1000
_FILES_FOR_A_USUAL_FORMAT = 20


class Root:
    """A file or folder to search. One that the user did not name may be absent or hold no log."""

    def __init__(self, path: Path, named: bool, depth: int, origin: Origin | None) -> None:
        self.path = path
        self.named = named
        self.depth = depth
        self.origin = origin
        self._real = real(path)
        # The format of its latest files, and how many in a row have had it.
        self._streak: tuple[Format | None, int] = (None, 0)

    @property
    def usual_format(self) -> Format | None:
        """Asking every format about every file is a fifth of listing a large folder."""
        return self._streak[0] if self._streak[1] >= _FILES_FOR_A_USUAL_FORMAT else None

    def note_format(self, detected: Detected) -> None:
        format, count = self._streak
        # No two built-in formats are certain of one file, but a plug-in may be, and comes later.
        is_same = detected.format is format and format.name in BUILT_IN
        self._streak = (detected.format, count + 1 if is_same else 1)

    def files(self) -> Iterator[Path]:
        return files_in(self.path) if self.path.is_dir() else iter([self.path])

    def resolved(self, file: Path) -> Path:
        """A search follows no link to a folder, so only the file itself may be one."""
        if file == self.path or file.is_symlink():
            return real(file)
        return self._real.joinpath(*file.parts[len(self.path.parts) :])

    def place_of(self, file: Path) -> Place:
        if file == self.path:
            return Place(self.depth, file.name if self.depth == _FORK_DEPTH else file.as_posix())
        parts = file.parts[len(self.path.parts) :]
        return Place(self.depth + len(parts) - 1, "/".join(parts))

    def file_for_event(self, resolved: Path) -> Path | None:
        """The file of this root that a watcher's event is about, if it is about one."""
        if resolved == self._real:
            return self.path
        if is_searched(self._real, resolved):
            return self.path / resolved.relative_to(self._real)
        return None


class Discovery:
    """Searches roots a slice at a time, and hands each log that it finds to the scheduler."""

    def __init__(
        self, scheduler: Scheduler, forced: Format | None, wake: Callable[[], None] | None
    ) -> None:
        self.roots: list[Root] = []
        # Every file seen, as it was at the last look; None if it is gone.
        self.signatures: dict[Path, Signature | None] = {}
        # Why files could not be opened at all.
        self.refusals: dict[Path, SourceError] = {}
        self.waiting_pipes: dict[Path, UndetectedPipe] = {}
        # Real paths that are never opened.
        self.ignored: set[Path] = set()
        # By real path, the one name under which a file is read.
        self._names: dict[Path, str] = {}
        self._wals: dict[Path, Signature | None] = {}
        self._scheduler = scheduler
        self._forced = forced
        self._wake = wake
        self._scans: dict[Hashable, Work] = {}
        self._fork_finder = ForkFinder()

    def add_pipe(self, path: Path, standard_input: int) -> None:
        self.waiting_pipes[path] = UndetectedPipe(path, standard_input, self._wake)
        self._scans[path] = self._detect_pipe(path)

    def add_root(self, path: Path, *, named: bool, origin: Origin | None = None) -> None:
        if all(root.path != path for root in self.roots):
            depth = _FORK_DEPTH if origin else int(not named)
            self.roots.append(root := Root(path, named, depth, origin))
            self.rescan(root)

    @property
    def busy(self) -> bool:
        return bool(self._scans)

    def work(self) -> None:
        key = next(iter(self._scans))
        if not advance(self._scans[key]):
            del self._scans[key]

    def stop(self) -> None:
        self._scans.clear()

    def rescan(self, root: Root) -> None:
        self._scans.setdefault(id(root), self._scan(root))

    def look_at(self, root: Root, path: Path, *, surely_changed: bool = False) -> None:
        """Open a file that is new, or read on in one that has changed since the last look."""
        signature = signature_of(path)
        unchanged = path in self.signatures and self.signatures[path] == signature
        if unchanged and path in self.refusals:
            # A database gets its tables in its write-ahead log, with no change to the file itself.
            wal = Path(f"{path}-wal")
            known, self._wals[wal] = self._wals.get(wal), signature_of(wal)
            unchanged = known == self._wals[wal]
        if unchanged and not surely_changed:
            return
        self.signatures[path] = signature
        if str(path) in self._scheduler.feeds:
            size = signature.size if signature else 0
            self._scheduler.refresh(str(path), None if unchanged else size)
        elif signature is None or is_pipe(path):
            if root.named and path == root.path:
                self.refusals[path] = NotALog("no such file or folder")
        elif not path.is_dir():
            self._open_file(root, path)

    def poll(self) -> None:
        """Look at pipes, databases and renamed files, whose changes no file time shows."""
        for path in self.waiting_pipes:
            self._scans.setdefault(path, self._detect_pipe(path))
        for source in self._scheduler.sources():
            if source.needs_polling(is_gone=self.signatures.get(source.path) is None):
                self._scheduler.refresh(source.name)

    def _scan(self, root: Root) -> Work:
        seen = set()
        for path in root.files():
            seen.add(path)
            self.look_at(root, path)
            yield None
        for path in [each.path for each in self._scheduler.sources() if each.path not in seen]:
            if path.is_relative_to(root.path):
                self.look_at(root, path)

    def _open_file(self, root: Root, path: Path) -> None:
        named, resolved = root.named and path == root.path, root.resolved(path)
        if resolved in self.ignored or self._names.get(resolved) in self._scheduler.feeds:
            return
        try:
            with OpenFile(path) as file:
                if any(held.identity == file.identity for held in self._scheduler.held_files()):
                    return  # A followed file under the name it was rotated to.
                forced = None if root.origin else self._forced
                likely = None if forced or named else root.usual_format
                detected = detect_file(file, forced, named=named, likely=likely)
        except SourceError as error:
            # Another fault, such as a file that cannot be opened, does not show that it is a log.
            says_why = named or isinstance(error, NotALog | OverLimit)
            self.refusals[path] = error if says_why else NotALog(str(error))
            return
        self.refusals.pop(path, None)
        root.note_format(detected)
        self._names[resolved] = str(path)
        try:
            self._attach(root, detected)
        except Exception as error:
            self.refusals[path] = SourceError(explain_fault(error, detected.format.name))
        self._add_forks_of(resolved, whole_folder=path != root.path)

    def _attach(self, root: Root, detected: Detected) -> None:
        path, source = detected.sample.path, self._scheduler.new_source(detected)
        group = self._scheduler.attach(detected, source, root.place_of(path))
        group.origin = group.origin or root.origin
        # A file that continues a named one says where that goes on next.
        continues = len(group.feeds) > 1 and detected.access is Access.RECORDS
        if path == root.path and (root.named or continues):
            for companion in spans_of(detected.format).companions(path):
                self.add_root(companion, named=False)

    def add_forks_of_database(self, name: str) -> list[KnownFork]:
        forks = forks_from(name)
        self._add_forks(forks)
        return forks

    def _add_forks_of(self, source: Path, *, whole_folder: bool) -> None:
        try:
            forks = self._fork_finder.forks_of(source, whole_folder=whole_folder)
        except SourceError as error:
            self.refusals[source.parent] = SourceError(f"its forks cannot be listed: {error}")
            return
        self._add_forks(forks)

    def _add_forks(self, forks: list[KnownFork]) -> None:
        for fork in forks:
            self.add_root(fork.path, named=False, origin=fork.origin or Origin("", None))

    def _detect_pipe(self, path: Path) -> Work:
        found = None
        try:
            if (found := self.waiting_pipes[path].try_to_detect(self._forced)) is None:
                return
            self._scheduler.attach(*found, Place(0, str(path)))
        except SourceError as error:
            self.refusals[path] = error
        except Exception as error:
            if found is None:
                raise
            self.refusals[path] = SourceError(explain_fault(error, found[0].format.name))
        del self.waiting_pipes[path]
        yield None
