"""Finding the logs in what was opened, a slice at a time, and noticing when they change."""

from collections.abc import Callable, Hashable
from pathlib import Path

from unspool.adapter.format import Access
from unspool.adapter.reader import Work
from unspool.errors import OverLimit, SourceError
from unspool.formats import format_named
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.opening.catalog import Catalog
from unspool.opening.detection import NotALog, detect_file
from unspool.opening.feeds import DatabaseFeed, Feed, FileFeed, PipeFeed
from unspool.opening.group import spans_of
from unspool.opening.pipe_detection import UndetectedPipe
from unspool.opening.problems import gather_problems
from unspool.opening.reading import Reading, collector_paused
from unspool.opening.roots import FORK_DEPTH, Root, is_pipe, signature_of
from unspool.sources.open_file import OpenFile
from unspool.storage.folders import real
from unspool.storage.fork_list import ForkFinder


class Loader:
    """With `wake` it follows its sources, and calls that from other threads when there is work."""

    def __init__(
        self, format_name: str | None = None, wake: Callable[[], None] | None = None
    ) -> None:
        self.catalog = Catalog()
        self.roots: list[Root] = []
        # Why files could not be opened at all.
        self.refusals: dict[Path, SourceError] = {}
        self.standard_input = 0
        self._forced = None if format_name is None else format_named(format_name)
        self.reading = Reading(self.catalog, self._forced, follow=wake is not None)
        self._wake = wake
        self._scans: dict[Hashable, Work] = {}
        self.waiting_pipes: dict[Path, UndetectedPipe] = {}
        self._fork_finder = ForkFinder()

    # Driving

    def add(self, path: Path, *, named: bool = True, origin: Origin | None = None) -> None:
        if named and is_pipe(path):
            self.waiting_pipes[path] = UndetectedPipe(path, self.standard_input, self._wake)
            self._scans[path] = self._detect_pipe(path)
        elif all(root.path != path for root in self.roots):
            depth = FORK_DEPTH if origin else int(not named)
            self.roots.append(root := Root(path, named, depth, origin))
            self.rescan(root)

    def ignore(self, path: Path) -> None:
        """Never open this file, as when it is the one being written."""
        self.reading.real_paths.add(real(path))

    @property
    def busy(self) -> bool:
        return self.scanning or self.reading.busy

    @property
    def scanning(self) -> bool:
        return bool(self._scans)

    def work(self) -> bool:
        """Do a few milliseconds of work. Returns whether there was any."""
        # Scans go first, so that a reader starts with all the files of its group.
        if self._scans:
            key = next(iter(self._scans))
            if next(self._scans[key], True):
                del self._scans[key]
        elif self.reading.busy:
            self.reading.work()
        else:
            return False
        return True

    def run(self) -> None:
        with collector_paused():
            while self.work():
                pass

    def problems(self) -> list[Problem]:
        return gather_problems(self.refusals, self.reading.groups.values(), self.catalog)

    def close(self) -> None:
        self._scans.clear()
        self.reading.close()

    # Noticing changes

    def rescan(self, root: Root) -> None:
        self._scans.setdefault(id(root), self._scan(root))

    def look_at(self, root: Root, path: Path, *, surely_changed: bool = False) -> None:
        """Take up a file that is new, or has changed since it was last looked at."""
        signature = signature_of(path)
        unchanged = path in self.reading.signatures and self.reading.signatures[path] == signature
        if unchanged and not surely_changed:
            return
        self.reading.signatures[path] = signature
        if path in self.reading.feeds:
            self.reading.refresh(path, grew=not unchanged)
        elif signature is None or is_pipe(path):
            if root.named and path == root.path:
                self.refusals[path] = NotALog("no such file or folder")
        elif not path.is_dir():
            self._take_up(root, path)

    def poll_unwatched(self) -> None:
        """Look at pipes, databases and renamed files, whose changes no file time shows."""
        for path in self.waiting_pipes:
            self._scans.setdefault(path, self._detect_pipe(path))
        for path, (_, feed) in self.reading.feeds.items():
            open_pipe = isinstance(feed, PipeFeed) and not feed.pipe.ended
            if open_pipe or isinstance(feed, DatabaseFeed) or self._has_lost_its_name(feed):
                self.reading.refresh(path)

    def _has_lost_its_name(self, feed: Feed) -> bool:
        if not (isinstance(feed, FileFeed) and feed.source and feed.source.file.held):
            return False
        return feed.source.has_successor or self.reading.signatures.get(feed.path) is None

    def _scan(self, root: Root) -> Work:
        seen = set()
        for path in root.files():
            seen.add(path)
            self.look_at(root, path)
            yield
        for path in [each for each in self.reading.feeds if each not in seen]:
            if path.is_relative_to(root.path):
                self.look_at(root, path)

    def _take_up(self, root: Root, path: Path) -> None:
        named, resolved = root.named and path == root.path, real(path)
        if resolved in self.reading.real_paths:
            return
        try:
            file = OpenFile(path)
            try:
                if any(held.identity == file.identity for held in self.reading.held_files()):
                    return  # A followed file under the name it was rotated to.
                detected = detect_file(file, None if root.origin else self._forced, named=named)
            finally:
                file.release()
        except SourceError as error:
            self.refusals[path] = error if named or _says_why(error) else NotALog(str(error))
            return
        self.refusals.pop(path, None)
        self.reading.real_paths.add(resolved)
        group = self.reading.attach(detected, self.reading.new_feed(detected, root.place_of(path)))
        group.origin = group.origin or root.origin
        # A file that continues a named one says where that goes on next.
        continues = path == root.path and len(group.feeds) > 1 and detected.access is Access.RECORDS
        for companion in spans_of(detected.format).companions(path) if named or continues else ():
            self.add(companion, named=False)
        self._add_forks_of(resolved, whole_folder=path != root.path)

    def _add_forks_of(self, source: Path, *, whole_folder: bool) -> None:
        try:
            forks = self._fork_finder.forks_of(source, whole_folder=whole_folder)
        except SourceError as error:
            self.refusals[source.parent] = SourceError(f"its forks cannot be listed: {error}")
            return
        for fork in forks:
            self.add(fork.path, named=False, origin=fork.origin or Origin("", None))

    def _detect_pipe(self, path: Path) -> Work:
        try:
            found = self.waiting_pipes[path].try_to_detect(self._forced)
            if found is None:
                return
            self.reading.attach(*found)
        except SourceError as error:
            self.refusals[path] = error
        del self.waiting_pipes[path]
        yield


def _says_why(error: SourceError) -> bool:
    """Other faults, such as a file that cannot be opened, do not show that it was ever a log."""
    return isinstance(error, NotALog | OverLimit)
