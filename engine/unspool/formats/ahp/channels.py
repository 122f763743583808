"""The reader: it routes the messages of one connection to a thread for each channel."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.adapter import Context, Reader, ThreadWriter
from unspool.adapter.reader import Ref, Work
from unspool.errors import BadRecord
from unspool.formats.ahp import masking, protocol, rotation
from unspool.formats.ahp.lineage import Lineage
from unspool.formats.ahp.messages import call_in
from unspool.formats.ahp.protocol import LOG_KEY, NO_HINT, Doubt, StepHint, Version
from unspool.formats.ahp.reducers import fold_start
from unspool.values.codec import dumps
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.preview import clip, preview, type_name
from unspool.values.times import to_unix
from unspool.values.types import Json, JsonObject

_TRUNCATION_MARK = re.compile(r"…\[[0-9]+ more chars elided\]")
_DAMAGED_TEXT_KEPT = 100_000
# With more steps than this, folding again as another version waits for `caught_up`, which pauses.
_STEPS_REFOLDED_AT_ONCE = 2000
_OPPOSITE = {"c2s": "s2c", "s2c": "c2s"}
_REPEATED = StepHint(unapplied="already applied")
_HELD = "held until the snapshot"


class Channel:
    """One channel's thread, and the rules for which of its envelopes are applied."""

    def __init__(self, thread: ThreadWriter, version: Version) -> None:
        self.thread = thread
        self.has_snapshot = False
        # A loss to be put in the hint of the next step.
        self.doubt: Doubt | None = None
        # The tool's name for each call that has started, by call id.
        self._tools: dict[str, str] = {}
        self.terminal_calls: set[str] = set()
        # The highest `serverSeq` whose action the state includes.
        self._applied_seq: int | None = None
        # The `serverSeq` and step of each envelope that came before the first snapshot.
        self._early: list[tuple[int, int]] = []
        self.start(version)

    def start(self, version: Version) -> None:
        """Set step 0. The steps that the thread has already are folded again, as this version."""
        with self.thread.start() as doc:
            fold_start(doc, version)

    def add(self, ref: Ref, record: JsonObject, hint: StepHint | None = None) -> None:
        if self.doubt is not None:
            hint, self.doubt = (hint or NO_HINT)._replace(doubt=self.doubt), None
        self.thread.append(ref, record, hint)

    def add_envelope(self, ref: Ref, record: JsonObject, seq: int, hint: StepHint | None) -> bool:
        """Add an action, and return whether it is new. A repeated one is shown but not applied."""
        if self._applied_seq is not None and seq <= self._applied_seq:
            self.add(
                ref, record, hint._replace(unapplied=_REPEATED.unapplied) if hint else _REPEATED
            )
            return False
        self._applied_seq = seq
        self.add(ref, record, hint)
        if not self.has_snapshot:
            self._early.append((seq, self.thread.last))
        return True

    def add_snapshot(
        self, ref: Ref, record: JsonObject, seq: int, hint: StepHint
    ) -> list[JsonObject]:
        """Add a snapshot, and return the envelopes that overtook it, for the caller to add again.

        They are newer than the snapshot, so their first steps become ones that apply nothing.
        """
        newer = [step for early_seq, step in self._early if early_seq > seq]
        held = [self.thread.record(step) for step in newer]
        for step in newer:
            self.thread.amend(step, self.hint(step)._replace(unapplied=_HELD))
        _finish(self.thread.settle())
        self.has_snapshot, self._applied_seq, self._early = True, seq, []
        self.add(ref, record, hint)
        return held

    def forget_early_envelopes(self) -> None:
        """Call at a new `initialize`: the host may now count from 0, and its snapshot has them."""
        if not self.has_snapshot:
            self._applied_seq, self._early = None, []

    def hint(self, step: int) -> StepHint:
        return self.thread.hint(step) or NO_HINT

    def tool_of(self, holder: Json) -> str | None:
        """The tool of the call that an action or part is about. Only a call's start names it."""
        call_id = lenient(holder, "toolCallId", str)
        if call_id is None:
            return None
        if name := lenient(holder, "toolName", str):
            self._tools[call_id] = name
            self.terminal_calls.discard(call_id)
        if lenient(holder.get("_meta"), "toolKind", str) == "terminal":
            self.terminal_calls.add(call_id)
        return self._tools.get(call_id)


class Request(NamedTuple):
    """A request that has no response yet, and the step that shows it."""

    channel: Channel
    step: int
    method: str
    params: JsonObject
    time: str | None

    def answer(self, response: JsonObject) -> StepHint:
        """Add the response to the description of this request, and return the response's hint."""
        sent, answered = to_unix(self.time), to_unix(protocol.time_of(response))
        latency = None if sent is None or answered is None else round(answered - sent, 6)
        outcome = preview(response.get("error") or response.get("result"))
        own = self.channel.hint(self.step)._replace(method=self.method, latency=latency)
        self.channel.thread.amend(self.step, own._replace(counterpart=outcome), refold=False)
        return StepHint(method=self.method, latency=latency, counterpart=preview(self.params))


class OpenRequests:
    """Pairs responses with their requests. The client and the host each count their own ids."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str | None, str], list[Request]] = {}

    def add(self, record: JsonObject, request: Request) -> None:
        if protocol.expects_answer(record):
            key = (protocol.direction_of(record), _request_key(record))
            self._waiting.setdefault(key, []).append(request)

    def take(self, response: JsonObject) -> Request | None:
        key = (_OPPOSITE.get(protocol.direction_of(response) or ""), _request_key(response))
        waiting = self._waiting.get(key)
        if waiting is not None and len(waiting) == 1:
            del self._waiting[key]
        return waiting.pop() if waiting else None


def _request_key(record: JsonObject) -> str:
    return preview(record["id"]) if "id" in record else f"method {record.get('method')}"


class AhpReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._channels: dict[str, Channel] = {}
        self._lineage = Lineage(context.threads)
        self._requests = OpenRequests()
        self._tokens = masking.KnownTokens()
        self._version = protocol.VersionTracker()
        # Channels that were folded as the wrong version, each with the right one.
        self._to_refold: dict[Channel, Version] = {}
        self._root = protocol.ROOT
        self._file: str | None = None

    def record(self, record: Json, ref: Ref) -> None:
        if self.context.file != self._file:
            self._enter_file()
        if type(record) is not dict:
            raise BadRecord(f"a message must be an object, not {type_name(record)}")
        method = record.get("method")
        if method == "authenticate":
            self._tokens.learn(record)
        if method == "authenticate" or self._repeats_a_token(record, ref):
            record = self._tokens.masked(record)
            ref = self._keep(record, ref)
        if method == "action":
            self._envelope(record, ref, None)
        elif method == "channel/snapshot":
            self._snapshot(record, ref, StepHint(arrival="from the host"))
        elif method is None and (count := protocol.dropped_entries(record)):
            self._dropped(record, ref, count)
        elif protocol.is_response(record):
            self._response(record, ref)
        else:
            self._call(record, ref)

    def caught_up(self) -> Work:
        while self._to_refold:
            channel = next(iter(self._to_refold))
            channel.start(self._to_refold.pop(channel))
            yield from channel.thread.settle()

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        text = masking.redact_text(self._tokens.masked_text(clip(text, _DAMAGED_TEXT_KEPT)))
        if not self._channels:
            self.context.report(line, cause)
            return
        named = [each for uri, each in self._channels.items() if f'"channel":"{uri}"' in text]
        named = named or [each for uri, each in self._channels.items() if f'"{uri}"' in text]
        suspects = named or list(self._channels.values())
        owner = self.likeliest_owner([each.thread for each in suspects])
        for other in suspects:
            if other.thread is not owner:
                other.doubt = ("uncertain", f"line {line} is damaged and may be this channel's")
        owner.append_damage(text, line, cause)

    def _dropped(self, record: JsonObject, ref: Ref, count: int) -> None:
        """Show in every channel that the logger dropped entries, since it does not say whose."""
        cause = f"The logger dropped {count:,} {'entry' if count == 1 else 'entries'}"
        self.context.report(self._line_of(ref), cause, "warning")
        hint = StepHint(unapplied=cause)
        # What a client sends changes nothing until the host echoes it.
        if protocol.direction_of(record) != "c2s":
            hint = hint._replace(doubt=("uncertain", f"{cause} at line {self._line_of(ref)}"))
        for channel in self._channels.values():
            channel.add(ref, record, hint)

    # Calls and their responses

    def _call(self, record: JsonObject, ref: Ref) -> None:
        required(record, "method", str)
        method, params = protocol.method_of(record) or "", protocol.named_params(record)
        if method == "initialize":
            for each in self._channels.values():
                each.forget_early_envelopes()
        channel = self._channel(protocol.channel_of(method, params))
        tool = channel.tool_of(params.get("action"))
        channel.add(ref, record, StepHint(tool=tool) if tool else None)
        step = channel.thread.last
        self._requests.add(record, Request(channel, step, method, params, protocol.time_of(record)))

    def _response(self, record: JsonObject, ref: Ref) -> None:
        request, result = self._requests.take(record), record.get("result")
        hint = request.answer(record) if request else StepHint(method=protocol.method_of(record))
        home = request.channel if request else None
        if record.get("error") is not None:
            (home or self._channel(None)).add(ref, record, hint)
        elif hint.method in ("subscribe", None) and protocol.snapshot_in(result) is not None:
            self._snapshot(record, ref, hint)
        elif hint.method in ("initialize", "reconnect", None):
            if (declared := protocol.declared_version(result)) and self._version.declare(declared):
                self._refold()
            (home or self._channel(None)).add(ref, record, hint)
            self._unpack(record, ref, hint.method or "a response")
        else:
            home = home or self._channel(None)
            is_stateless = hint.method == "subscribe" and not lenient(result, "flowControl", dict)
            home.add(ref, record, hint._replace(is_stateless=is_stateless))
            if request is not None:
                self._lineage.read_success(request.method, home.thread.id, request.params)

    def _unpack(self, record: JsonObject, ref: Ref, method: str) -> None:
        """Give each snapshot and envelope inside a result a step of its own."""
        result = record.get("result")
        if type(result) is not dict:
            return
        snapshots = optional(result, "snapshots", list) or []
        envelopes = optional(result, "actions", list) or []
        logs = _logs_for(record, [*snapshots, *envelopes])
        parts = [{"result": {"snapshot": each}, LOG_KEY: next(logs)} for each in snapshots]
        parts += [{"method": "action", "params": each, LOG_KEY: next(logs)} for each in envelopes]
        for part in parts:
            try:
                if "result" in part:
                    self._snapshot(part, self._keep(part, ref), StepHint(arrival=f"from {method}"))
                else:
                    self._envelope(part, self._keep(part, ref), StepHint(arrival="replayed"))
            except BadRecord as error:
                self.damaged(dumps(part), self._line_of(ref), f"bad record: {error}")
        for uri in filter(None, map(protocol.uri_text, lenient(result, "missing", list) or [])):
            if uri in self._channels:
                gone = {"result": {"missing": [uri]}, LOG_KEY: record.get(LOG_KEY)}
                hint = StepHint(unapplied="the host no longer has this channel")
                self._channels[uri].add(self._keep(gone, ref), gone, hint)

    # Snapshots and actions

    def _snapshot(self, record: JsonObject, ref: Ref, hint: StepHint) -> None:
        snapshot = as_object(protocol.snapshot_of(record), "a snapshot")
        uri = protocol.uri_text(snapshot.get("resource")) or required(snapshot, "resource", str)
        state, seq = required(snapshot, "state", dict), required(snapshot, "fromSeq", int)
        if self._version.infer(protocol.version_of_state(state)):
            self._refold()
        channel, session = self._channel(uri), self._lineage.session_of(uri)
        owner = self._channels.get(session or "")
        provider = owner.thread.head.run.provider if owner else None
        hint = hint._replace(
            is_snapshot=True,
            version=self._version.declared,
            session=session,
            provider=provider,
            copied_turns=self._copied_turns(uri, state),
        )
        held = channel.add_snapshot(ref, record, seq, hint)
        for call in map(call_in, protocol.objects_in(state.get("activeTurn"), "responseParts")):
            channel.tool_of(call)
        self._lineage.read_snapshot(uri, state)
        for envelope in held:
            self._envelope(envelope, self._keep(envelope, ref), StepHint(arrival="held until now"))

    def _copied_turns(self, uri: str, state: JsonObject) -> int:
        """How many of a fork's turns are copies of its origin's.

        A host may give the copies new ids; then they are counted in the origin, if that is known.
        """
        origin, turns = self._lineage.origin_of(uri, state), protocol.objects_in(state, "turns")
        if origin is None or origin.kind != "fork":
            return 0
        source = self._channels.get(origin.thread)
        source_state = source and source.thread.head.state.value
        for held in (turns, protocol.objects_in(source_state, "turns")):
            if origin.turn in (ids := [turn.get("id") for turn in held]):
                return min(ids.index(origin.turn) + 1, len(turns))
        return len(turns)

    def _envelope(self, record: JsonObject, ref: Ref, hint: StepHint | None) -> None:
        envelope = required(record, "params", dict)
        action, seq = required(envelope, "action", dict), required(envelope, "serverSeq", int)
        kind = required(action, "type", str)
        uri = protocol.channel_of("action", envelope)
        if uri is None and not kind.startswith("root/"):
            uri = required(envelope, "channel", str)
        channel = self._channel(uri)
        tool = channel.tool_of(action) if "toolCallId" in action else None
        if tool and not kind.endswith("Delta"):
            is_terminal = action["toolCallId"] in channel.terminal_calls
            hint = (hint or NO_HINT)._replace(tool=tool, is_terminal=is_terminal)
        if envelope.get("rejectionReason") is not None:
            channel.add(ref, record, hint)
            return
        if self._version.declared is None and self._version.infer(
            protocol.version_of_action(kind, action)
        ):
            self._refold()
        if channel.add_envelope(ref, record, seq, hint):
            self._lineage.read_action(channel.thread.id, kind, action)

    def _refold(self) -> None:
        """Fold every channel again, as the version that the log has only now shown."""
        self._to_refold |= dict.fromkeys(self._channels.values(), self._version.current)
        if sum(each.thread.last for each in self._to_refold) <= _STEPS_REFOLDED_AT_ONCE:
            _finish(self.caught_up())

    # Channels and files

    def _channel(self, uri: str | None) -> Channel:
        """The channel with this URI, new if need be. None means the root."""
        uri = uri or self._root
        if uri in self._channels:
            return self._channels[uri]
        root = self._channels.get(self._root) if uri in protocol.ROOTS else None
        if root is not None and not root.has_snapshot:
            # It was opened for calls that name no channel, before the log showed its name.
            root.thread.rename(uri)
            self._channels[uri] = self._channels.pop(self._root)
        else:
            # Earlier damage does not matter: it is partial until a snapshot, and exact after.
            thread = self.context.open_thread(uri, self_contained=True)
            self._channels[uri] = Channel(thread, self._version.current)
        self._root = uri if uri in protocol.ROOTS else self._root
        self._lineage.opened(uri)
        return self._channels[uri]

    def _enter_file(self) -> None:
        earlier, self._file = self._file, self.context.file
        if earlier is not None and not rotation.is_next(earlier, self._file):
            gap = "a rotated file before this one is missing"
            self.context.report(None, gap, "warning")
            for channel in self._channels.values():
                channel.doubt = channel.doubt or ("partial", "one of the rotated files is missing")

    def _repeats_a_token(self, record: JsonObject, ref: Ref) -> bool:
        if not self._tokens.spellings:
            return False
        return self._tokens.are_in(self.context.raw(ref) or dumps(record).encode())

    def _line_of(self, ref: Ref) -> int | None:
        return self.context.place(ref)[1]

    def _keep(self, record: JsonObject, in_line_of: Ref) -> Ref:
        """A ref for a record made here, which is placed at the line of another."""
        return self.context.keep(record, self._line_of(in_line_of))


def _finish(work: Work) -> None:
    for _ in work:
        pass


def _logs_for(record: JsonObject, parts: Sequence[Json]) -> Iterator[Json]:
    """The line's `_ahpLog` for each of its parts, marked as cut only on those that were."""
    log = record.get(LOG_KEY)
    if not protocol.is_truncated(record):
        return (log for _ in parts)
    cut = [
        any(_TRUNCATION_MARK.search(text[-60:]) for _, _, text in masking.strings_in(part))
        for part in parts
    ]
    return (record[LOG_KEY] | {"truncated": is_truncated or not any(cut)} for is_truncated in cut)
