"""Better summaries for steps that overwrote a whole object or array: what changed inside it."""

from dataclasses import replace

from unspool.adapter.patches import write_summary
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.replay.effects import effects_on
from unspool.replay.history import History
from unspool.replay.step import Step, description_of
from unspool.values.pointer import format_pointer
from unspool.values.types import MISSING


class SummaryRefiner:
    """Rewrites such summaries.

    It keeps its document, so consecutive steps are replayed only once.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._doc: Doc | None = None
        self._at = 0
        self._revision = history.revision

    def refine(self, step: Step) -> Step:
        about = description_of(step)
        written, is_patch = about.overwrite, self._history.kinds[step.number] == kinds.PATCH
        if not (is_patch and written and about.summary.endswith(written)):
            return step
        edits = effects_on(self._history, self._doc_before(step.number), step.number).state
        self._at = step.number
        changes = [
            (edit.op, format_pointer(edit.path), MISSING if edit.op == "remove" else edit.after)
            for edit in edits
        ]
        # What stands before the writes, such as a patch's own description, stays.
        lead = about.summary.removesuffix(written)
        told = write_summary(changes) if changes else f"(no change) {written}"
        return replace(step, summary=lead + told)

    def _doc_before(self, number: int) -> Doc:
        history = self._history
        # Taken out while it is replayed, so that one whose replay raises is not used again.
        doc, self._doc = self._doc, None
        nearest = history.nearest_snapshot(number - 1)[0]
        if doc is not None and self._revision == history.revision and nearest <= self._at < number:
            history.replay(doc, self._at, number - 1)
        else:
            doc, self._revision = Doc(history.snapshot_at(number - 1)), history.revision
        self._doc = doc
        return doc
