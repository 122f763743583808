"""The list of formats. Nothing outside this package names one, except the unspool log."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module

from unspool.adapter import Format
from unspool.errors import UnspoolError

# In the order of detection, so the fallback comes last. Each module has a `FORMAT`.
_MODULES = {
    "unspool": "unspool_log",
    "tirea": "tirea",
    "behest": "behest",
    "swink": "swink",
    "ahp": "ahp",
    "langgraph": "langgraph",
    "ag-ui": "ag_ui",
    "claude-code": "claude_code",
    "codex": "codex",
    "jsonl": "jsonl",
}
FORMAT_NAMES = tuple(_MODULES)


@cache
def format_named(name: str) -> Format:
    if name not in _MODULES:
        raise UnspoolError(f"there is no format '{name}': use one of {', '.join(FORMAT_NAMES)}")
    found: Format = import_module(f"{__name__}.{_MODULES[name]}").FORMAT
    return found


def all_formats() -> Iterator[Format]:
    """Imported one at a time, so that a command pays only for the formats it gets to."""
    return map(format_named, FORMAT_NAMES)
