"""What becomes of each request: a recorded answer, an edited one, a live call or a miss."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from unspool.rerun.apis.base import Api
from unspool.rerun.digests import Digested, Digester
from unspool.rerun.edits import RESULT, Plan, describe_edit, result_after, with_result, with_setting
from unspool.rerun.matching import Matcher
from unspool.rerun.recording import TOOL, Call
from unspool.rerun.secrets import Secrets
from unspool.rerun.stored_state import ServedResponses
from unspool.rerun.volatile import Clock
from unspool.values.codec import dumps, loads
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

_LONGEST_WAIT_FOR_A_PARALLEL_CALL = 1.0
# Long enough for the agent to take in one answer before the next comes on another connection.
_SECONDS_BETWEEN_PARALLEL_ANSWERS = 0.04


@dataclass
class Decision:
    """`request` is as the model is to get it. With no `call`, it goes live or is a `miss`."""

    request: Digested
    is_edited: bool = False
    edited_results: list[str] = field(default_factory=list)
    call: Call | None = None
    miss: str | None = None


class Player:
    """With an empty plan every call goes live. With `offline`, none does."""

    def __init__(
        self,
        plan: Plan,
        secrets: Secrets,
        digester: Digester,
        *,
        offline: bool = False,
        ignored: Sequence[Sequence[str]] = (),
    ) -> None:
        self.offline = offline
        # How many calls were `replayed`, `edited` or `live`, and `tools` replayed.
        self.counts = Counter[str]()
        self.misses: list[str] = []
        # Why the first live call of a rerun was not served.
        self.divergence: str | None = None
        self.served_responses = ServedResponses()
        self._plan, self._secrets, self._digester = plan, secrets, digester
        # A rerun tries again what failed. A replay must give the agent what it got.
        calls = (call for call in plan.calls if offline or "failure" not in call.stored)
        self._matcher = Matcher(calls, digester, secrets, ignored, plan.typed_tokens)
        self._began = time.time()
        self._applied: set[int | Call] = set()
        self._releases = {call.number: asyncio.Event() for call in plan.calls if call.number}

    def _clock(self) -> Clock:
        return Clock(self._began, time.time(), time.localtime().tm_gmtoff)

    def decide(self, api: Api, body: JsonObject) -> Decision:
        decision = Decision(self._digester.request(body, api.history_key))
        edits = list(enumerate(self._plan.request_edits))
        for number, edit in edits:
            if edit.get("edit") == RESULT:
                edited = with_result(edit, api, decision.request, self._secrets)
                if self._apply(number, edited, api, decision):
                    decision.edited_results.append(edit["call"])
        decision.call = self._matcher.take(api.name, decision.request, self._clock())
        # A prompt or model is edited from a step on, so the calls before that match as they are.
        for number, edit in edits:
            if decision.call is None:
                edited = with_setting(edit, api, decision.request.body, self._secrets)
                if self._apply(number, edited, api, decision):
                    decision.call = self._matcher.take(api.name, decision.request, self._clock())
        call, why = decision.call, None
        if call is not None and call.is_masked and call not in self._plan.edited_answers:
            decision.call = None
            why = f"the answer at {call.place} has masked values, so it is never served"
        if decision.call is None and (self.offline or (self._plan.calls and not self.divergence)):
            if self._plan.replaces_calls and not self.unused_answers():
                why = why or "the edit asks the model again from here on"
            why = why or self._matcher.explain(api.name, decision.request.body, self._clock())
            self.divergence = self.divergence or why
            decision.miss = self.refuse(why) if self.offline else None
        return decision

    def _apply(self, number: int, body: JsonObject | None, api: Api, decision: Decision) -> bool:
        if body is not None:
            # An inherited edit that changes nothing has been made in the code since.
            if number >= self._plan.inherited or body != decision.request.body:
                self._note_applied(number)
            decision.request = self._digester.request(body, api.history_key)
            decision.is_edited = True
        return body is not None

    def _note_applied(self, edit: int | Call) -> None:
        self.counts["edited"] += edit not in self._applied
        self._applied.add(edit)

    def refuse(self, why: str) -> str:
        if why not in self.misses:
            self.misses.append(why)
        return why

    def put_back(self, call: Call) -> None:
        self._matcher.put_back(call)

    def is_edited(self, call: Call) -> bool:
        return call in self._plan.edited_answers

    def answer(self, call: Call, request: JsonObject) -> JsonObject:
        """The response to serve for a call that has a whole one."""
        if self.is_edited(call):
            self._note_applied(call)
        else:
            self.counts["replayed"] += 1
        recorded = self._plan.edited_answers.get(call) or call.response
        response: JsonObject = self._matcher.correspondence.translated(recorded)
        if call.kind == "responses" and not self.offline:
            self.served_responses.add(request, response)
        return response

    async def wait_for_turn(self, call: Call) -> None:
        """Hold an answer until those that overlapped it, and finished first, have been served."""
        overlaps = min(lenient(call.stored, "overlaps", int) or 0, call.number)
        earlier = range(call.number - overlaps, call.number)
        if releases := [self._releases[each] for each in earlier if each in self._releases]:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_FOR_A_PARALLEL_CALL):
                    for release in releases:
                        await release.wait()
            await asyncio.sleep(_SECONDS_BETWEEN_PARALLEL_ANSWERS)

    def release(self, call: Call) -> None:
        if call.number in self._releases:
            self._releases[call.number].set()

    def tool_result(self, request: JsonObject) -> JsonObject:
        """For `unspool.tool`: the `result` to return, a `miss` to raise, or neither, to run it."""
        call = self._matcher.take(TOOL, self._digester.request(request, None), self._clock())
        if call is None and self.offline:
            return {"miss": self.refuse(self._matcher.explain(TOOL, request, self._clock()))}
        if call is None or call.is_masked:
            return {}
        run = self._matcher.correspondence.translated(call.response)
        result = run["result"]
        for number, edit in enumerate(self._plan.request_edits):
            is_new = number >= self._plan.inherited and "asked" not in edit
            if is_new and edit.get("edit") == RESULT and edit["call"] == run.get("call"):
                is_text = type(run["result"]) is str
                result = result_after(edit, result if is_text else dumps(result))
                if not is_text:
                    with contextlib.suppress(ValueError):
                        result = loads(result)
                self._note_applied(number)
        self.counts["tools"] += 1
        return {"result": result}

    def unapplied_edits(self) -> list[str]:
        plan = self._plan
        new = list(enumerate(plan.request_edits))[plan.inherited :]
        unapplied = [describe_edit(edit) for number, edit in new if number not in self._applied]
        answers = (call for call in plan.edited_answers if call not in self._applied)
        return [*unapplied, *(f"the reply at {call.place}" for call in answers)]

    def inherited_edits(self) -> list[str]:
        """Those of the recording's own edits that have changed a request of this run."""
        own = enumerate(self._plan.request_edits[: self._plan.inherited])
        return [describe_edit(edit) for number, edit in own if number in self._applied]

    def unused_answers(self) -> list[Call]:
        """Without those asked for inside a tool, which does not run when it is replayed."""
        unused = self._matcher.unused
        return [call for call in unused if call.number and not call.stored.get("in_tool")]
