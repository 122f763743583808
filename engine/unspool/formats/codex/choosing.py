"""Which lines of a rollout become steps, and the hint of each."""

from hashlib import blake2b

from unspool.adapter import ThreadWriter
from unspool.adapter.reader import Ref
from unspool.dialects import openai
from unspool.formats.codex import lines
from unspool.formats.codex.lines import Line
from unspool.formats.codex.steps import NO_HINT, LineHint, settings_of
from unspool.formats.codex.tracking import CallTracker
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# How many lines may stand between a prompt and its event.
_LINES_TO_ITS_EVENT = 8


class UsageFilter:
    """Lets one line through for each model call."""

    def __init__(self, *, paginated: bool) -> None:
        self._responses: set[str] = set()  # Digests, which are shorter to save.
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

    def save(self) -> Json:
        seen = list(self._responses)
        return [seen, self._has_records, self._running_total, self._model_has_answered]

    def resume(self, saved: Json) -> None:
        seen, self._has_records, self._running_total, self._model_has_answered = saved
        self._responses = set(seen)

    def _is_new_response(self, record: JsonObject) -> bool:
        # Some gateways give every response the same id; the running total still tells them apart.
        response_id = lenient(record, "response_id", str)
        response = response_id and _digest(f"{response_id} {record.get('thread_token_usage')}")
        is_new, self._has_records = response not in self._responses, True
        self._responses.update(filter(None, [response]))
        return is_new

    def _is_new_count(self, info: Json) -> bool:
        if info is None or self._has_records:
            return False
        total = lenient(info, "total_token_usage", dict)
        is_repeat, self._running_total = total is not None and total == self._running_total, total
        return self._model_has_answered and not is_repeat


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


class StepWriter:
    """Decides which lines become steps, and gives each its hint.

    A user item is held back until the event that shows it was typed, which comes just after it.
    """

    def __init__(self, thread: ThreadWriter, *, paginated: bool) -> None:
        # The step and text of the first prompt: of its own (False), and of those inherited (True).
        self._prompts: dict[bool, tuple[int, str]] = {}
        self._thread = thread
        self._usage = UsageFilter(paginated=paginated)
        self._skipped: list[Ref] = []
        self._settings: str | None = None
        self._calls = CallTracker()
        self._held: list[tuple[Ref, Json, LineHint]] = []
        # The user item whose event may still come, and the step that it has or will have.
        self._undecided: tuple[Line, int] | None = None
        self._announced: str | None = None
        self._has_prompt_events = False
        # The step of the latest token count, until the next message or turn.
        self._count_step: int | None = None

    @property
    def first_prompt(self) -> str | None:
        own, inherited = (self._prompts.get(each, (0, None))[1] for each in (False, True))
        return own or inherited

    def skip(self, ref: Ref) -> None:
        self._skipped.append(ref)

    def take(self, ref: Ref, record: Json, line: Line, *, inherited: bool) -> None:
        self._check_prompt(line)
        if not self._is_step(line):
            self.skip(ref)
            return
        self._track_counts(line)
        hint = LineHint(tuple(self._skipped), inherited, commands=self._calls.take_commands())
        self._skipped.clear()
        if line.is_item(*openai.CALLS):
            self._calls.call(line, self._thread.last + len(self._held) + 1)
        elif line.is_item(*openai.OUTPUTS):
            hint, refused_plan = self._calls.output(line, hint)
            if refused_plan is not None:
                self.flush()
                self._correct(refused_plan, failed=True)
        elif line.role == "user" and self._announced is not None and self._announced in line.text:
            hint, self._announced = hint._replace(typed=True), None
        elif line.role == "user":
            self._undecided = line, self._thread.last + 1
            self._held.append((ref, record, hint))
            return
        if self._held:
            self._held.append((ref, record, hint))
        else:
            self._add(ref, record, hint)

    def mark_inherited(self, last: int) -> None:
        """Mark the steps up to `last` as inherited: another thread now counts their tokens."""
        self.flush()
        for step in range(1, last + 1):
            hint = self._thread.hint(step) or NO_HINT
            if not hint.inherited:
                self._thread.amend(step, hint._replace(inherited=True))

    def flush(self) -> None:
        """Add the held steps as they look now. A later event can still correct that."""
        held, self._held = self._held, []
        for step in held:
            self._add(*step)

    def save(self) -> JsonObject:
        """To be called after `flush`."""
        return {
            "prompts": [[inherited, *prompt] for inherited, prompt in self._prompts.items()],
            "usage": self._usage.save(),
            "calls": self._calls.save(),
            "skipped": list(self._skipped),
            "settings": self._settings,
            "undecided": self._undecided[1] if self._undecided else None,
            "announced": self._announced,
            "has_prompt_events": self._has_prompt_events,
            "count_step": self._count_step,
        }

    def resume(self, saved: JsonObject) -> None:
        self._prompts = {inherited: (step, text) for inherited, step, text in saved["prompts"]}
        self._skipped = list(saved["skipped"])
        self._usage.resume(saved["usage"])
        self._calls.resume(saved["calls"])
        self._settings, self._announced = saved["settings"], saved["announced"]
        self._has_prompt_events, self._count_step = saved["has_prompt_events"], saved["count_step"]
        if (step := saved["undecided"]) is not None:
            self._undecided = lines.read_line(self._thread.record(step)), step

    def _add(self, ref: Ref, record: Json, hint: LineHint) -> None:
        self._thread.append(ref, record, None if hint == NO_HINT else hint)
        if hint.inherited not in self._prompts:
            self._keep_if_prompt(self._thread.last, lines.read_line(record), hint)

    def _correct(self, step: int, **changes: Json) -> LineHint:
        """Change the hint of a recent step, and return the new one."""
        hint = (self._thread.hint(step) or NO_HINT)._replace(**changes)
        self._thread.amend(step, hint)
        # Reading the head folds again now. Otherwise every later line would be parsed twice.
        _ = self._thread.head
        return hint

    def _keep_if_prompt(self, step: int, line: Line, hint: LineHint) -> None:
        if line.role == "user":
            is_typed = lines.looks_typed(line.payload) if hint.typed is None else hint.typed
            self._prompts.update({hint.inherited: (step, line.text)} if is_typed else {})

    def _track_counts(self, line: Line) -> None:
        """Supersede a token count when a file's first usage record reports the same call again."""
        if line.is_event("token_count"):
            self._count_step = self._thread.last + len(self._held) + 1
        elif line.is_from_model or line.role or line.is_event("task_started", "turn_started"):
            self._count_step = None
        elif line.type == "token_usage_record" and self._count_step is not None:
            self.flush()
            self._correct(self._count_step, superseded=True)
            self._count_step = None

    def _is_step(self, line: Line) -> bool:
        if line.type in ("session_meta", "world_state") or line.is_silent:
            return False
        if line.type == "turn_context":
            before, self._settings = self._settings, settings_of(line.payload)
            return before != self._settings
        if line.is_event(*lines.CALL_ENDINGS):
            return self._calls.ending(line)
        return self._usage.passes(line)

    def _check_prompt(self, line: Line) -> None:
        """Decide whether the latest user item was typed, if this line shows that."""
        if line.is_from_model:
            self._announced = None
        if line.announces_prompt:
            self._has_prompt_events, self._announced = True, line.text
        if self._undecided is None:
            return
        item, step = self._undecided
        lines_since = self._thread.last + len(self._held) - step
        if line.announces_prompt and (line.text in item.text or lines.looks_typed(item.payload)):
            self._announced = None
            self._mark_typed(item, step, True)
        elif line.role or line.is_from_model or lines_since > _LINES_TO_ITS_EVENT:
            # A missing event means something only if the file has others, or a prompt comes next.
            is_missed = self._has_prompt_events or line.role == "user"
            is_injected = is_missed and not lines.is_labelled(item.payload)
            self._mark_typed(item, step, False if is_injected else None)

    def _mark_typed(self, item: Line, step: int, typed: bool | None) -> None:
        """Record whether a user item was typed. None leaves that to `looks_typed`."""
        self._undecided = None
        if typed is not None and typed != lines.looks_typed(item.payload):
            if self._held:
                ref, record, hint = self._held[0]
                self._held[0] = ref, record, hint._replace(typed=typed)
            else:
                corrected = self._correct(step, typed=typed)
                if self._prompts.get(corrected.inherited) == (step, item.text):
                    del self._prompts[corrected.inherited]
                if corrected.inherited not in self._prompts:
                    self._keep_if_prompt(step, item, corrected)
        self.flush()
