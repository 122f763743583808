"""With no argument: the logs in this folder, recent ones, and the demos."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import unspool_demos
from unspool.errors import SourceError
from unspool.sources.folder import files_in
from unspool.sources.source import Location, locate
from unspool.storage.preferences import recent_paths
from unspool.workspace.detection import format_of
from unspool.workspace.registry import usual_folders
from unspool_tui.drawing.lines import Line, spread
from unspool_tui.launch import Launch, check_sources, demo_launch
from unspool_tui.screens.dialog import Key
from unspool_tui.screens.lists import Choice, Picker, heading
from unspool_tui.screens.prompt import Prompt

_FOLDERS_DEEP = 2
_FILES_LOOKED_AT = 3000
_LOGS_LISTED = 40
_SECONDS_PER_SLICE = 0.02


def _shown(path: Location) -> str:
    if not isinstance(path, Path):
        return path
    home = Path.home()
    return (
        f"~/{path.relative_to(home)}" if path.is_relative_to(home) and path != home else str(path)
    )


class StartScreen(Picker):
    closing_keys = ()

    def __init__(self, debug: Callable[[Launch], object]) -> None:
        super().__init__("unspool: what shall we open?")
        self._debug = debug
        self._here: list[tuple[Path, str]] = []
        self._search = self._logs_here()
        self._recent = recent_paths()
        # Other tools' folders are only offered; nothing in them is read until one is chosen.
        folders = usual_folders()
        self._usual = [(folder, name) for folder, name in folders if folder.is_dir()]
        self.add_class("whole")

    def keys(self) -> Sequence[Key]:
        prompt = partial(
            Prompt, "Open", self._open_typed, hint="a file, folder or postgresql:// URL"
        )
        return [
            Key(("enter",), "open", self.choose),
            Key(("o",), "type a path", lambda: self.app.push_screen(prompt())),
            Key(("q", "escape"), "quit", self.app.exit),
        ]

    def choose(self) -> None:
        if (chosen := self.list.chosen) and chosen.do:
            chosen.do()

    def on_mount(self) -> None:
        self._look_further()

    def _look_further(self) -> None:
        deadline, before = time.monotonic() + _SECONDS_PER_SLICE, self.list.chosen
        for _ in self._search:
            if time.monotonic() > deadline:
                self.set_timer(0.01, self._look_further)
                break
        moved = before is not None and self.list.selected > 1
        self.list.show(list(self._choices()))
        tags = [choice.tag for choice in self.list.choices]
        self.list.select(tags.index(before.tag) if moved and before and before.tag in tags else 0)
        self.redraw()

    def _logs_here(self) -> Iterator[None]:
        for path in islice(files_in(Path(), _FOLDERS_DEEP, hidden=False), _FILES_LOOKED_AT):
            with contextlib.suppress(SourceError):
                self._here.append((path, format_of(path, named=False)))
            if len(self._here) >= _LOGS_LISTED:
                return
            yield

    def _choices(self) -> Iterator[Choice]:
        everything = [(Path(), "all of them")] if len(self._here) > 1 else []
        sections: dict[str, Sequence[tuple[Location, str]]] = {
            "In this folder": everything + self._here,
            "Recent": [(path, "") for path in self._recent],
            "Kept by other tools": self._usual,
        }
        for title, entries in sections.items():
            if entries:
                yield heading(title)
                for path, about in entries:
                    line = partial(_entry, _shown(path), about)
                    yield Choice(line, partial(self._open, path), (title, path))
                yield Choice([])
        yield heading("Demos (scripted runs)")
        for demo in unspool_demos.DEMOS.values():
            line = partial(_entry, f"{demo.name:<8} {demo.about}", "")
            yield Choice(line, partial(self._open_demo, demo.name), demo)

    def _open(self, path: Location) -> None:
        check_sources(launch := Launch([path]))
        self._debug(launch)

    def _open_typed(self, text: str) -> None:
        check_sources(launch := Launch([locate(os.path.expanduser(text.strip()) or ".")]))
        self.call_later(self._debug, launch)

    def _open_demo(self, name: str) -> None:
        self._debug(demo_launch(name))


def _entry(name: str, about: str, width: int) -> Line:
    return spread([(f"  {name}", "text")], [(f" {about}", "dim")], width)
