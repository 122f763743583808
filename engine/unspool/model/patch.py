"""A patch with its provenance, in either dialect."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

from unspool.errors import PatchError
from unspool.model.detached import Detached, peek
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import clone, equal
from unspool.values.fields import as_object, optional, required, without_nulls
from unspool.values.plain_patch import patch_in_place
from unspool.values.preview import preview
from unspool.values.tirea_ops import apply_ops, is_tirea_op
from unspool.values.types import Json, JsonObject

_LABELS = ("id", "timestamp", "source", "description")


@dataclass(frozen=True, eq=False)
class TrackedPatch:
    """Ops kept verbatim: RFC 6902's, with pointers as paths, or tirea's, with lists."""

    ops: Detached = Detached([])
    _: KW_ONLY
    id: str | None = None
    timestamp: int | float | str | None = None
    source: str | None = None
    description: str | None = None
    extra: Detached = Detached({})

    def __post_init__(self) -> None:
        if type(peek(self, "ops")) is not list:
            raise PatchError(f"ops must be a list, not {preview(self.ops, 40)}", "parse")

    @property
    def dialect(self) -> str:
        ops = peek(self, "ops")
        return "tirea" if ops and is_tirea_op(ops[0]) else "rfc6902"

    @classmethod
    def from_json(cls, data: Json) -> Self:
        patch = required(as_object(data, "a patch"), "patch", dict)
        return cls(
            required(patch, "ops", list),
            id=optional(data, "id", str),
            timestamp=data.get("timestamp"),
            source=optional(data, "source", str),
            description=optional(data, "description", str),
            extra={key: data[key] for key in data if key != "patch" and key not in _LABELS},
        )

    def to_json(self) -> JsonObject:
        labels = without_nulls({key: getattr(self, key) for key in _LABELS})
        return {**self.extra, "patch": {"ops": self.ops}, **labels}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrackedPatch) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash((self.id, self.source))


def replay_patches(state: Json, patches: tuple[TrackedPatch, ...]) -> Json:
    """The state after `patches`, as a new value."""
    editor = Editor(Frozen(clone(state)))
    for index, patch in enumerate(patches):
        try:
            if patch.dialect == "tirea":
                apply_ops(editor, patch.ops)
            else:
                editor = Editor(Frozen(patch_in_place(editor.value, peek(patch, "ops"))))
        except PatchError as error:
            error.args = (f"patch {index} does not apply: {error}",)
            raise
    return editor.value
