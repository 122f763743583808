"""The debugger and its dialogs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unspool_tui.screens import (
        blame,
        breakpoints,
        compare,
        export,
        fork,
        help,
        lists,
        marks,
        problems,
        prompt,
        rerun,
        restore,
        runs,
        side_chat,
        step,
        why,
    )

__all__ = [
    "blame",
    "breakpoints",
    "compare",
    "export",
    "fork",
    "help",
    "lists",
    "marks",
    "problems",
    "prompt",
    "rerun",
    "restore",
    "runs",
    "side_chat",
    "step",
    "why",
]


def __getattr__(name: str) -> Any:
    """A dialog's module is imported when a key first asks for it, to keep the first frame early."""
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
