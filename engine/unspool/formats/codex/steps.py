"""Which lines of a rollout become steps, and what the lines around them say about each."""

from unspool.formats.codex import items, lines
from unspool.formats.codex.describing import settings_of
from unspool.formats.codex.folding import PLAIN, Note
from unspool.formats.codex.lines import Line
from unspool.replay.history import History
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# How many lines may stand between a prompt and its event.
_LINES_TO_ITS_EVENT = 8


class UsageFilter:
    """Lets one line through for each model call."""

    def __init__(self, *, paginated: bool) -> None:
        self._responses: set[str] = set()
        self._has_records = False
        self._running_total: Json = None
        # A fork starts by repeating the last count of its parent, whose file may be gone.
        self._model_has_answered = not paginated

    def passes(self, line: Line) -> bool:
        if line.type == "token_usage_record":
            return self._is_new_response(line.payload)
        if line.is_event("token_count"):
            return self._is_new_count(line.payload.get("info"))
        if line.is_from_model:
            self._model_has_answered = True
        return True

    def _is_new_response(self, record: JsonObject) -> bool:
        # Some gateways give every response the same id; the running total still tells them apart.
        response_id = lenient(record, "response_id", str)
        response = response_id and f"{response_id} {record.get('thread_token_usage')}"
        is_new, self._has_records = response not in self._responses, True
        self._responses.update(filter(None, [response]))
        return is_new

    def _is_new_count(self, info: Json) -> bool:
        if info is None or self._has_records:
            return False
        total = lenient(info, "total_token_usage", dict)
        is_repeat, self._running_total = total is not None and total == self._running_total, total
        return self._model_has_answered and not is_repeat


class Steps:
    """A user item waits for the event that shows it was typed, which comes just after it."""

    def __init__(self, history: History, *, paginated: bool) -> None:
        # The first prompt, of the thread's own lines (False) and of those it inherits (True).
        self._prompts: dict[bool, str] = {}
        self._history = history
        self._usage = UsageFilter(paginated=paginated)
        self._passed_over: list[int] = []
        self._settings: str | None = None
        self._failed_calls: set[str | None] = set()
        self._waiting_calls: set[str | None] = set()
        self._calls: set[str | None] = set()
        self._held: list[tuple[int, Json, Note]] = []
        # The user item whose event may still come, and the step that it has or will have.
        self._unsettled: tuple[Line, int] | None = None
        self._announced: str | None = None
        self._has_prompt_events = False
        # The step of the latest token count, until anything more is said.
        self._count_step: int | None = None

    @property
    def first_prompt(self) -> str | None:
        return self._prompts.get(False) or self._prompts.get(True)

    def pass_over(self, handle: int) -> None:
        self._passed_over.append(handle)

    def take(self, handle: int, record: Json, line: Line, *, inherited: bool) -> None:
        self._weigh(line, inherited)
        if not self._is_step(line):
            self.pass_over(handle)
            return
        self._track_counts(line)
        note = Note(tuple(self._passed_over), inherited)
        self._passed_over.clear()
        if line.is_item(*lines.CALLS):
            self._waiting_calls.add(lines.call_id_of(line))
            self._calls.add(lines.call_id_of(line))
        elif line.is_item(*lines.OUTPUTS):
            self._waiting_calls.discard(call_id := lines.call_id_of(line))
            note = note._replace(failed=call_id in self._failed_calls)
            self._failed_calls.discard(call_id)
        elif line.role == "user" and self._announced is not None and self._announced in line.text:
            note, self._announced = note._replace(typed=True), None
        elif line.role == "user":
            self._unsettled = line, self._history.last + 1
            self._held.append((handle, record, note))
            return
        if self._held:
            self._held.append((handle, record, note))
        else:
            self._add(handle, record, note)

    def disown(self, last: int) -> None:
        """The steps up to `last` have become another thread's, which counts their tokens."""
        self.flush()
        for step, (handle, note) in enumerate(self._history.revise(0), 1):
            if step <= last and (note is None or type(note) is Note):
                note = (note or PLAIN)._replace(inherited=True)
            self._history.add_again(handle, note)

    def flush(self) -> None:
        """Add the held steps as they look now. A later event can still correct that."""
        held, self._held = self._held, []
        for step in held:
            self._add(*step)

    def _add(self, handle: int, record: Json, note: Note) -> None:
        self._history.add(handle, record, None if note == PLAIN else note)
        if note.inherited not in self._prompts and (line := lines.read_line(record)).role == "user":
            is_typed = items.looks_typed(line.payload) if note.typed is None else note.typed
            self._prompts.update({note.inherited: line.text} if is_typed else {})

    def _track_counts(self, line: Line) -> None:
        """A file's first usage record may come just after the token count of the same call."""
        if line.is_event("token_count"):
            self._count_step = self._history.last + len(self._held) + 1
        elif line.is_from_model or line.role or line.is_event("task_started", "turn_started"):
            self._count_step = None
        elif line.type == "token_usage_record" and self._count_step is not None:
            self.flush()
            (handle, note), *later = self._history.revise(self._count_step - 1)
            if note is None or type(note) is Note:
                note = (note or PLAIN)._replace(superseded=True)
            for step in [(handle, note), *later]:
                self._history.add_again(*step)
            self._count_step = None

    def _is_step(self, line: Line) -> bool:
        if line.type in ("session_meta", "world_state") or line.is_silent:
            return False
        if line.type == "turn_context":
            before, self._settings = self._settings, settings_of(line.payload)
            return before != self._settings
        if line.is_event(*lines.CALL_ENDINGS):
            if not lines.reports_failure(line):
                # The patches of a script have no call of their own.
                is_inner = lines.call_id_of(line) not in self._calls
                return is_inner and line.is_event(*lines.PATCH_ENDINGS)
            # A command that is left running can fail after its output has gone to the model.
            if lines.call_id_of(line) not in self._waiting_calls:
                return True
            self._failed_calls.add(lines.call_id_of(line))
            return False
        return self._usage.passes(line)

    def _weigh(self, line: Line, inherited: bool) -> None:
        """See what this line says about the user item before it."""
        if line.is_from_model:
            self._announced = None
        if line.announces_prompt:
            self._has_prompt_events, self._announced = True, line.text
        if self._unsettled is None:
            return
        item, step = self._unsettled
        lines_since = self._history.last + len(self._held) - step
        if line.announces_prompt and (line.text in item.text or items.looks_typed(item.payload)):
            self._announced = None
            self._settle(item, step, True)
        elif line.role or line.is_from_model or lines_since > _LINES_TO_ITS_EVENT:
            # Having no event tells nothing in a file that has none, unless a prompt comes next.
            is_missed = self._has_prompt_events or line.role == "user"
            is_telling = is_missed and not items.is_labelled(item.payload)
            self._settle(item, step, False if is_telling else None)

    def _settle(self, item: Line, step: int, typed: bool | None) -> None:
        self._unsettled = None
        if typed is not None and typed != items.looks_typed(item.payload):
            if self._held:
                handle, record, note = self._held[0]
                self._held[0] = handle, record, note._replace(typed=typed)
            else:
                (handle, note), *later = self._history.revise(step - 1)
                corrected = (note or PLAIN)._replace(typed=typed)
                if self._prompts.get(corrected.inherited) == item.text:
                    del self._prompts[corrected.inherited]
                self._add(handle, self._history.store.record(handle), corrected)
                for handle, note in later:
                    self._history.add_again(handle, note)
        self.flush()
