"""What a comparison looks at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from unspool.errors import UnspoolError
from unspool.values.pointer import matches_start, parse_pointer, without
from unspool.values.preview import clip
from unspool.values.types import Json, KeyPath

PARTS = ("calls", "state", "messages")


@dataclass(frozen=True)
class Scope:
    parts: Sequence[str] = PARTS
    # Paths of the state, in which `*` is any key.
    ignored: Sequence[Sequence[str]] = ()

    @classmethod
    def of(cls, only: Iterable[str] | str | None, ignore: Iterable[str]) -> Self:
        named = only.split(",") if isinstance(only, str) else PARTS if only is None else only
        parts = [each.strip() for each in named]
        for part in parts or [""]:
            if part not in PARTS:
                raise UnspoolError(f"'{clip(part, 40)}' is not one of {', '.join(PARTS)}")
        ignored = [
            parse_pointer(each) for each in ([ignore] if isinstance(ignore, str) else ignore)
        ]
        # Some runtimes keep the conversation in the state as well.
        return cls(parts, ignored if "messages" in parts else [*ignored, ("messages",)])

    @property
    def is_whole(self) -> bool:
        return set(self.parts) == set(PARTS)

    def ignores(self, path: KeyPath) -> bool:
        return "state" not in self.parts or any(matches_start(each, path) for each in self.ignored)

    def pruned(self, path: KeyPath, value: Json) -> Json:
        """The value at a path that is not ignored, without the parts of it that are."""
        for pattern in self.ignored:
            if len(pattern) > len(path) and matches_start(pattern[: len(path)], path):
                value = without(value, pattern[len(path) :])
        return value
