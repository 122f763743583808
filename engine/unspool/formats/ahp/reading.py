"""Routing the messages of one connection to their channels."""

import re
from collections.abc import Iterator, Sequence

from unspool.errors import BadRecord
from unspool.formats.ahp import masking, rotation, versions, wire
from unspool.formats.ahp.channel import Channel
from unspool.formats.ahp.exchanges import OpenRequests, Request
from unspool.formats.ahp.lineage import Lineage
from unspool.formats.ahp.messages import call_in
from unspool.formats.ahp.wire import LOG_KEY, NO_NOTE, Note
from unspool.formats.reader import Context, Reader, Work
from unspool.replay.fold import explain_fault
from unspool.replay.index import Trust
from unspool.values.codec import dumps
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.preview import clip, preview, type_name
from unspool.values.types import Json, JsonObject

_CUT_MARK = re.compile(r"…\[[0-9]+ more chars elided\]")
_DAMAGED_TEXT_KEPT = 100_000
# With more steps than this, reading again as another version waits until it can pause.
_STEPS_READ_AGAIN_AT_ONCE = 2000


class AhpReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._channels: dict[str, Channel] = {}
        self._lineage = Lineage(context.threads)
        self._requests = OpenRequests()
        self._tokens = masking.KnownTokens()
        self._version = versions.VersionInUse()
        self._misread: list[tuple[Channel, wire.Version]] = []
        self._root = wire.ROOT
        self._file: str | None = None

    def record(self, record: Json, handle: int) -> None:
        if self.context.file != self._file:
            self._enter_file()
        if type(record) is not dict:
            raise BadRecord(f"a message must be an object, not {type_name(record)}")
        method = record.get("method")
        if method == "authenticate":
            self._tokens.learn(record)
        if method == "authenticate" or self._repeats_a_token(record, handle):
            record = self._tokens.masked(record)
            handle = self._keep(record, handle)
        if method == "action":
            self._envelope(record, handle, None)
        elif method == "channel/snapshot":
            self._snapshot(record, handle, Note(arrival="from the host"))
        elif method is None and (count := wire.dropped_entries(record)):
            self._dropped(record, handle, count)
        elif wire.is_response(record):
            self._response(record, handle)
        else:
            self._call(record, handle)

    def caught_up(self) -> Work:
        while self._misread:
            channel, version = self._misread.pop(0)
            yield from channel.read_again(version)

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        text = masking.redact_text(self._tokens.masked_text(clip(text, _DAMAGED_TEXT_KEPT)))
        if not self._channels:
            self.context.report(line, cause)
            return
        named = [each for uri, each in self._channels.items() if f'"channel":"{uri}"' in text]
        named = named or [each for uri, each in self._channels.items() if f'"{uri}"' in text]
        suspects = named or list(self._channels.values())
        owner = self.likeliest_owner([each.timeline for each in suspects])
        for other in suspects:
            if other.timeline is not owner:
                other.doubt = ("uncertain", f"line {line} is damaged and may be this channel's")
        owner.history.add_damage(self.context.keep(text, line), cause)

    def _dropped(self, record: JsonObject, handle: int, count: int) -> None:
        """The logger fell behind, and says only how many entries it left out, not whose."""
        cause = f"The logger dropped {count:,} {'entry' if count == 1 else 'entries'}"
        self.context.report(self._line_of(handle), cause, "warning")
        doubt: tuple[Trust, str] = ("uncertain", f"{cause} at line {self._line_of(handle)}")
        for channel in list(self._channels.values()):
            # What a client sends changes nothing until the host echoes it.
            is_state_lost = wire.direction_of(record) != "c2s"
            channel.add(
                handle, record, Note(unapplied=cause, doubt=doubt if is_state_lost else None)
            )

    # Calls and their answers

    def _call(self, record: JsonObject, handle: int) -> None:
        required(record, "method", str)
        method, params = wire.method_of(record) or "", wire.named_params(record)
        if method == "initialize":
            for each in self._channels.values():
                each.forget_early_envelopes()
        channel = self._channel(wire.channel_of(method, params))
        tool = _name_tool(channel, params.get("action"))
        step = channel.add(handle, record, Note(tool=tool) if tool else None)
        self._requests.add(record, Request(channel, step, method, params, wire.time_of(record)))

    def _response(self, record: JsonObject, handle: int) -> None:
        request, result = self._requests.take(record), record.get("result")
        note = Note(method=wire.method_of(record))
        if request is not None:
            latency = request.latency(record)
            note = Note(method=request.method, latency=latency, counterpart=preview(request.params))
            answer = preview(record.get("error") or result)
            request.channel.amend(
                request.step, method=note.method, latency=latency, counterpart=answer
            )
        home = request.channel if request else None
        if record.get("error") is not None:
            (home or self._channel(None)).add(handle, record, note)
        elif note.method in ("subscribe", None) and wire.snapshot_in(result) is not None:
            self._snapshot(record, handle, note)
        elif note.method in ("initialize", "reconnect", None):
            if (declared := versions.declared_in(result)) and self._version.declare(declared):
                self._read_again()
            (home or self._channel(None)).add(handle, record, note)
            self._unpack(record, handle, note.method or "a response")
        else:
            home = home or self._channel(None)
            is_stateless = note.method == "subscribe" and not lenient(result, "flowControl", dict)
            home.add(handle, record, note._replace(is_stateless=is_stateless))
            if request is not None:
                self._lineage.read_success(request.method, home.timeline.source_id, request.params)

    def _unpack(self, record: JsonObject, handle: int, method: str) -> None:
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
                    self._snapshot(part, self._keep(part, handle), Note(arrival=f"from {method}"))
                else:
                    self._envelope(part, self._keep(part, handle), Note(arrival="replayed"))
            except BadRecord as error:
                self.damaged(dumps(part), self._line_of(handle), explain_fault(error))
        for uri in filter(None, map(wire.uri_text, lenient(result, "missing", list) or [])):
            if uri in self._channels:
                gone = {"result": {"missing": [uri]}, LOG_KEY: record.get(LOG_KEY)}
                note = Note(unapplied="the host no longer has this channel")
                self._channels[uri].add(self._keep(gone, handle), gone, note)

    # State

    def _snapshot(self, record: JsonObject, handle: int, note: Note) -> None:
        snapshot = as_object(wire.snapshot_of(record), "a snapshot")
        uri = wire.uri_text(snapshot.get("resource")) or required(snapshot, "resource", str)
        state, seq = required(snapshot, "state", dict), required(snapshot, "fromSeq", int)
        if self._version.notice(versions.shown_by_state(state)):
            self._read_again()
        channel, session = self._channel(uri), self._lineage.session_of(uri)
        owner = self._channels.get(session or "")
        provider = owner and owner.history.head.run.provider
        facts = {"version": self._version.declared, "session": session, "provider": provider}
        note = note._replace(copied_turns=self._copied_turns(uri, state))
        note = note._replace(is_snapshot=True, **facts)  # type: ignore[arg-type]
        held = channel.add_snapshot(handle, record, seq, note)
        for call in map(call_in, wire.objects_in(state.get("activeTurn"), "responseParts")):
            _name_tool(channel, call)
        self._lineage.read_snapshot(uri, state)
        for envelope in held:
            self._envelope(envelope, self._keep(envelope, handle), Note(arrival="held until now"))

    def _copied_turns(self, uri: str, state: JsonObject) -> int:
        """A host may give the copies new ids, so they are counted in the origin if it is known."""
        origin, turns = self._lineage.origin_of(uri, state), wire.objects_in(state, "turns")
        if origin is None or origin.kind != "fork":
            return 0
        source = self._channels.get(origin.thread)
        for held in (turns, wire.objects_in(source and source.history.head.state.value, "turns")):
            if origin.turn in (ids := [turn.get("id") for turn in held]):
                return min(ids.index(origin.turn) + 1, len(turns))
        return len(turns)

    def _envelope(self, record: JsonObject, handle: int, note: Note | None) -> None:
        envelope = required(record, "params", dict)
        action, seq = required(envelope, "action", dict), required(envelope, "serverSeq", int)
        kind = required(action, "type", str)
        uri = wire.channel_of("action", envelope)
        if uri is None and not kind.startswith("root/"):
            uri = required(envelope, "channel", str)
        channel = self._channel(uri)
        if "toolCallId" in action and (tool := _name_tool(channel, action)):
            note = note if kind.endswith("Delta") else (note or NO_NOTE)._replace(tool=tool)
        if envelope.get("rejectionReason") is not None:
            channel.add(handle, record, note)
            return
        if self._version.declared is None and self._version.notice(
            versions.shown_by_action(kind, action)
        ):
            self._read_again()
        if channel.add_envelope(handle, record, seq, note):
            self._lineage.read_action(channel.timeline.source_id, kind, action)

    def _read_again(self) -> None:
        """The log has only now shown its version, and what came before was read as another."""
        self._misread += [(each, self._version.current) for each in self._channels.values()]
        if sum(each.history.last for each, _ in self._misread) <= _STEPS_READ_AGAIN_AT_ONCE:
            for _ in self.caught_up():
                pass

    # Channels and files

    def _channel(self, uri: str | None) -> Channel:
        """With None, the root."""
        uri = uri or self._root
        if uri in self._channels:
            return self._channels[uri]
        root = self._channels.get(self._root) if uri in wire.ROOTS else None
        if root is not None and not root.has_snapshot:
            # It was opened for calls that name no channel, before the log showed its name.
            self.context.rename(root.timeline, uri)
            self._channels[uri] = self._channels.pop(self._root)
        else:
            # Until its first snapshot it is partial, whatever damage came before.
            timeline = self.context.open_thread(uri, self_contained=True)
            self._channels[uri] = Channel(self.context, timeline, self._version.current)
        self._root = uri if uri in wire.ROOTS else self._root
        self._lineage.opened(uri)
        return self._channels[uri]

    def _enter_file(self) -> None:
        earlier, self._file = self._file, self.context.file
        if earlier is not None and not rotation.is_next(earlier, self._file):
            gap = "a rotated file before this one is missing"
            self.context.report(None, gap, "warning")
            for channel in self._channels.values():
                channel.doubt = channel.doubt or ("partial", "one of the rotated files is missing")

    def _repeats_a_token(self, record: JsonObject, handle: int) -> bool:
        if not self._tokens.spellings:
            return False
        return self._tokens.are_in(self.context.store.raw(handle) or dumps(record).encode())

    def _line_of(self, handle: int) -> int | None:
        return self.context.store.place(handle)[1]

    def _keep(self, record: JsonObject, in_line_of: int) -> int:
        return self.context.keep(record, self._line_of(in_line_of))


def _name_tool(channel: Channel, holder: Json) -> str | None:
    """The tool of the call that `holder` is about. Only the call's start says it."""
    call_id = lenient(holder, "toolCallId", str)
    if call_id is None:
        return None
    if name := lenient(holder, "toolName", str):
        channel.tools[call_id] = name
    return channel.tools.get(call_id)


def _logs_for(record: JsonObject, parts: Sequence[Json]) -> Iterator[Json]:
    """The line's `_ahpLog` for each of its parts, marked as cut only on those that were."""
    log = record.get(LOG_KEY)
    if not wire.is_cut(record):
        return (log for _ in parts)
    cut = [
        any(_CUT_MARK.search(text[-60:]) for _, _, text in masking.strings_in(part))
        for part in parts
    ]
    return (record[LOG_KEY] | {"truncated": is_cut or not any(cut)} for is_cut in cut)
