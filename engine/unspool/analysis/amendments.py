"""A fork as if its edits had been right from the first.

A fork corrects a value in a step of its own, where a run of corrected code writes it rightly at
once. To be a baseline for that run, the fork's edits are moved into the steps that they correct.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from unspool.analysis.blame import writes_to
from unspool.model.message import Message
from unspool.replay.doc import Splice
from unspool.replay.effects import Effects, effects_of
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.step import describe, fingerprint
from unspool.replay.timeline import Timeline
from unspool.values.editor import Edit
from unspool.values.equality import clone, equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.rfc6902 import patch_in_place
from unspool.values.types import MISSING, Json, KeyPath


@dataclass
class Amendments:
    # The fork's own steps of edits, which then count for nothing.
    edit_steps: range = range(0)
    # By the step that they correct; step 0 is the start.
    writes: defaultdict[int, list[Edit]] = field(default_factory=lambda: defaultdict(list))
    messages: dict[int, Message] = field(default_factory=dict)

    def applied(self, effects: Effects) -> Effects | None:
        if effects.step in self.edit_steps:
            return None
        if effects.step > self.edit_steps.start:
            return effects
        writes = list(effects.state)
        for edit in self.writes.get(effects.step, ()):
            at = next((at for at, it in enumerate(writes) if _is_inside(edit.path, it.path)), None)
            if at is None:
                writes = [*(it for it in writes if not _is_inside(it.path, edit.path)), edit]
            else:
                writes[at] = writes[at]._replace(
                    after=_with(writes[at].after, writes[at].path, edit)
                )
        messages = [self._splice(it) if type(it) is Splice else it for it in effects.messages]
        return effects._replace(state=writes, messages=messages)

    def start_state(self, state: Json) -> Json:
        for edit in self.writes.get(0, ()):
            state = _with(state, (), edit)
        return state

    def _splice(self, splice: Splice) -> Splice:
        numbered = enumerate(splice.inserted, splice.start)
        return splice._replace(inserted=[self.messages.get(at, each) for at, each in numbered])


def amendments_of(fork: Timeline, other: Timeline) -> Amendments:
    """None where `other` has the fork's cut too, as its origin and its siblings do."""
    origin, history, found = fork.origin, fork.history, Amendments()
    if origin is None or origin.step is None or fork.format != "unspool":
        return found
    cut = end = origin.step
    has_cut = cut <= other.last_step and fingerprint(other.history, cut) == origin.fingerprint
    is_sibling = other.origin is not None and other.origin.fingerprint == origin.fingerprint
    if has_cut or is_sibling or cut >= history.last:
        return found
    for effects in effects_of(history, cut + 1, history.last):
        about = describe(history, effects.step)[1]
        if about.actor != OWN_ACTOR or "edited in the fork" not in about.summary:
            break
        end = effects.step
        for edit in effects.state:
            found.writes[_last_change(fork, edit.path, cut)].append(edit)
        for splice in (each for each in effects.messages if type(each) is Splice):
            found.messages |= dict(enumerate(splice.inserted, splice.start))
    found.edit_steps = range(cut + 1, end + 1) if end > cut else range(0)
    return found


def _last_change(timeline: Timeline, path: KeyPath, cut: int) -> int:
    writes = writes_to(timeline.history, tuple(map(str, path)))
    steps = (it.step for it in writes if it.step <= cut and not equal(it.before, it.after))
    had_it = lookup(timeline.history.snapshot_at(0).state.value, path) is not MISSING
    return max(steps, default=0 if had_it else cut)


def _is_inside(path: KeyPath, outer: KeyPath) -> bool:
    return tuple(map(str, path[: len(outer)])) == tuple(map(str, outer))


def _with(value: Json, at: KeyPath, edit: Edit) -> Json:
    inner = edit.path[len(at) :]
    if not inner:
        return edit.after
    exists = lookup(value, inner) is not MISSING
    if type(lookup(value, inner[:-1])) is not dict and not exists:
        return value
    name = "remove" if edit.after is MISSING else "replace" if exists else "add"
    op = {"op": name, "path": format_pointer(inner), "value": edit.after}
    return patch_in_place(clone(value), [op]) if exists or name == "add" else value
