"""Descriptions of steps that write to the state."""

from collections.abc import Sequence

from unspool.replay.fold import Description
from unspool.values.preview import SUMMARY_WIDTH, clip, preview
from unspool.values.types import MISSING, Json


def write_summary(writes: Sequence[tuple[str, str, Json]]) -> str:
    """One line for ops given as (name, pointer, value or MISSING)."""
    parts: list[str] = []
    width = SUMMARY_WIDTH if len(writes) == 1 else 40
    for name, pointer, value in writes[:8]:
        where = clip(pointer, 80) or "(all)"
        if value is MISSING:
            parts.append(f"{name} {where}")
        elif name in ("add", "replace", "set"):
            parts.append(f"{where} = {preview(value, width)}")
        else:
            parts.append(f"{name} {where} {preview(value, width)}")
    more = f", +{len(writes) - 8} more" if len(writes) > 8 else ""
    return ", ".join(parts) + more if parts else "(no ops)"


def describe_patch(ops: Json, time: str | None = None, actor: str | None = None) -> Description:
    """Describe a step of RFC 6902 ops, which need not be valid."""
    listed = [op for op in ops if type(op) is dict] if type(ops) is list else []
    writes = [(str(op.get("op")), _target(op), op.get("value", MISSING)) for op in listed]
    written = [op["value"] for op in listed if "value" in op and op.get("op") != "test"]
    summary = write_summary(writes)
    overwrites = any(
        name in ("add", "replace") and type(value) in (dict, list) and not pointer.endswith("/-")
        for name, pointer, value in writes
    )
    return Description(
        summary, time, actor, content=written, overwrite=summary if overwrites else None
    )


def _target(op: dict[str, Json]) -> str:
    path = op.get("path")
    target = path if type(path) is str else preview(path, 40)
    return f"{op['from']} → {target}" if type(op.get("from")) is str else target
