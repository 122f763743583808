"""The formats that can be read: the built-in ones, then those of installed plug-ins."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

from unspool.adapter import Format
from unspool.errors import FormatWarning, UnspoolError
from unspool.formats import BUILT_IN, FALLBACK_FORMAT
from unspool.replay.faults import report_bug

ENTRY_POINT_GROUP = "unspool.formats"
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")
# By culprit, the warning that was given.
_warned: dict[str, str] = {}


def format_named(name: str) -> Format:
    if name in BUILT_IN:
        return _built_in(name)
    if name not in plug_ins():
        raise UnspoolError(f"there is no format '{name}': use one of {', '.join(format_names())}")
    return plug_ins()[name]


def format_names() -> list[str]:
    return [*BUILT_IN, *plug_ins()]


def all_formats() -> Iterator[Format]:
    """In the order of detection. Each built-in one is imported only when it is reached."""
    yield from (_built_in(name) for name in BUILT_IN if name != FALLBACK_FORMAT)
    yield from plug_ins().values()
    yield _built_in(FALLBACK_FORMAT)


@cache
def load_plug_ins_if_any() -> None:
    """Name a broken plug-in whatever is opened, at no cost in start-up to those who have none."""
    for folder in filter(os.path.isdir, sys.path):
        with contextlib.suppress(OSError):
            packages = [name for name in os.listdir(folder) if name.endswith("-info")]
            if any(_lists_a_format(f"{folder}/{name}/entry_points.txt") for name in packages):
                plug_ins()
                return


def _lists_a_format(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return ENTRY_POINT_GROUP.encode() in file.read()
    return False


def usual_folders() -> Iterator[tuple[Path, str]]:
    """Where runtimes keep their logs, with the format of each."""
    for format in all_formats():
        try:
            yield from [(Path(folder), format.name) for folder in format.usual_folders()]
        except Exception as error:
            warn_of_bug(error, f"the {format.name} format's usual folders")


def warn_of_bug(error: BaseException, culprit: str) -> None:
    """Warn once for each culprit, however many files it fails on."""
    text = f"{report_bug(error, culprit)}; going on without it"
    if culprit not in _warned:
        _warned[culprit] = text
        warnings.warn(text, FormatWarning, stacklevel=1)


def format_warnings() -> list[str]:
    return list(_warned.values())


@cache
def _built_in(name: str) -> Format:
    found: Format = import_module(f"unspool.formats.{BUILT_IN[name]}").FORMAT
    return found


@cache
def plug_ins() -> dict[str, Format]:
    """By name. An entry point gives a `Format`, or a subclass that takes no arguments."""
    from importlib.metadata import entry_points  # Slow to import.

    found: dict[str, Format] = {}
    try:
        listed = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name)
    except Exception as error:
        warn_of_bug(error, "the metadata of an installed package")
        return found
    for entry in listed:
        try:
            loaded = entry.load()
            format = loaded() if isinstance(loaded, type) else loaded
            if not isinstance(format, Format):
                raise TypeError("it is not an unspool.adapter.Format")
            if not _NAME.fullmatch(format.name):
                raise ValueError("a name is up to 40 lower-case letters, digits, '.', '_' or '-'")
            if format.name in BUILT_IN or format.name in found:
                raise ValueError(f"there is a format '{format.name}' already")
            found[format.name] = format
        except (Exception, SystemExit) as error:
            warn_of_bug(error, f"the plug-in {entry.name} ({entry.value})")
    return found
