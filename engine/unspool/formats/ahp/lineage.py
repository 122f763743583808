"""Where each channel belongs: chats under their session, and forks under their origin."""

import binascii
import re
from dataclasses import dataclass, replace

from unspool.formats.ahp import turn_marks
from unspool.formats.ahp.messages import prompt_in, turn_messages
from unspool.formats.ahp.wire import ROOTS, header_of, objects_in, uri_text
from unspool.model.chats import FORK, SIDE_CHAT
from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.replay.timeline import Timeline
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_VS_CODE_CHAT = re.compile(r"ahp-chat://([^/]+)/([A-Za-z0-9_-]+)(?:/.*)?")
_URI = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]*:/[!-~]*")
_FROM_URL_ALPHABET = str.maketrans("-_", "+/")


@dataclass
class _Facts:
    """What is known of a channel, often before it has a thread."""

    is_chat: bool = False
    session: str | None = None
    # The chat whose tool call started this sub-agent.
    caller: str | None = None
    title: str | None = None
    # The first prompt, which stands in for a title.
    prompt: str | None = None
    origin: Origin | None = None
    context: tuple[Message, ...] = ()
    is_default: bool = False


class Lineage:
    def __init__(self, threads: dict[str, Timeline]) -> None:
        self._threads = threads
        self._facts: dict[str, _Facts] = {}
        self._defaults: dict[str, str | None] = {}
        # Until the log names a default, any chat is a better guess than the root or a session.
        self._has_named_default = False
        # By source: the forks and side chats whose turn it has not shown yet.
        self._unplaced: dict[str, list[str]] = {}

    def session_of(self, uri: str) -> str | None:
        return self._about(uri).session

    def origin_of(self, uri: str, state: JsonObject) -> Origin | None:
        self._read_origin(uri, state.get("origin"), is_new=False)
        return self._about(uri).origin

    def opened(self, uri: str) -> None:
        self._show(uri)

    def read_snapshot(self, uri: str, state: JsonObject) -> None:
        facts = self._about(uri)
        is_older_session = header_of(state) is not state and "turns" in state
        if is_older_session or "chats" in state:
            facts.is_default = is_older_session
            for summary in objects_in(state, "chats"):
                self._read_summary(uri, summary, is_new=False)
            self._set_default(uri, uri_text(state.get("defaultChat")))
        elif "turns" in state:
            facts.is_chat = True
            self._read_origin(uri, state.get("origin"), is_new=False)
        self._adopt(lenient(state.get("claim"), "session", str), uri)
        # A chat's own title is never updated; its session has the current one.
        title = lenient(header_of(state), "title", str)
        facts.title = (facts.title or title) if facts.is_chat else (title or facts.title)
        self._read_prompts(uri, [*objects_in(state, "turns"), state.get("activeTurn")])
        self._place_waiting(uri)
        self._show(uri)

    def read_action(self, uri: str, kind: str, action: JsonObject) -> None:
        if kind in ("chat/turnStarted", "session/turnStarted"):
            self._read_prompts(uri, [action])
        if kind == "session/chatAdded":
            self._read_summary(uri, action.get("summary"), is_new=True)
        elif kind == "session/chatUpdated" and (chat := uri_text(action.get("chat"))):
            changes = lenient(action, "changes", dict) or {}
            self._read_summary(uri, changes | {"resource": chat}, is_new=False)
        elif kind == "session/defaultChatChanged":
            self._set_default(uri, uri_text(action.get("defaultChat")))
        elif kind == "session/chatRemoved" and self._defaults.get(uri) == action.get("chat"):
            self._set_default(uri, None)
        elif kind in ("session/titleChanged", "terminal/titleChanged"):
            self._about(uri).title = lenient(action, "title", str)
            self._show(uri)
        elif kind == "session/turnStarted" and uri not in self._defaults:
            self._about(uri).is_default = True
            self._show(uri)
        elif kind == "chat/turnsLoaded":
            self._place_waiting(uri)

    def read_success(self, method: str, channel: str, params: JsonObject) -> None:
        """Earlier builds record no origin, which leaves the request as the only evidence."""
        chat = uri_text(params.get("chat"))
        if method == "createChat" and chat is not None:
            source = lenient(params, "source", dict)
            origin = source and {"kind": FORK, **source}
            self._read_summary(channel, {"resource": chat, "origin": origin}, is_new=True)
        elif method == "createSession" and (fork := lenient(params, "fork", dict)):
            origin = {"kind": FORK, "chat": fork.get("session"), "turnId": fork.get("turnId")}
            self._read_origin(channel, origin, is_new=True)
            self._show(channel)

    def _about(self, uri: str) -> _Facts:
        if uri not in self._facts:
            self._facts[uri] = _suggested_by(uri)
        return self._facts[uri]

    def _adopt(self, session: str | None, uri: str | None) -> None:
        if session is not None and uri is not None:
            self._about(uri).session = session
            self._show(uri)

    def _read_prompts(self, uri: str, turns: list[Json]) -> None:
        facts = self._about(uri)
        if facts.prompt is None:
            texts = (one_line(lenient(prompt_in(each), "text", str) or "", 80) for each in turns)
            facts.prompt = next(filter(None, texts), None)
            self._show(uri)

    def _read_summary(self, session: str, summary: Json, *, is_new: bool) -> None:
        chat = uri_text(lenient(summary, "resource", str))
        if chat is not None:
            facts = self._about(chat)
            facts.is_chat, facts.title = True, lenient(summary, "title", str) or facts.title
            self._read_origin(chat, summary.get("origin"), is_new=is_new)
            self._adopt(session, chat)

    def _set_default(self, session: str, chat: str | None) -> None:
        earlier, self._defaults[session] = self._defaults.get(session), chat
        for each in filter(None, (earlier, chat)):
            self._about(each).is_default = each == chat
            self._show(each)

    def _read_origin(self, uri: str, origin: Json, *, is_new: bool) -> None:
        facts, kind = self._about(uri), lenient(origin, "kind", str)
        source = kind and uri_text(origin.get("chat"))
        if kind == "tool" and source:
            facts.caller = source
        elif kind in (FORK, SIDE_CHAT) and source and facts.origin is None:
            turn, selection = lenient(origin, "turnId", str), lenient(origin, "selection", dict)
            facts.origin = Origin(source, None, kind, turn=turn, selection=selection)
            self._place(uri, is_new=is_new)

    def _place_waiting(self, source: str) -> None:
        for uri in self._unplaced.pop(source, ()):
            self._place(uri, is_new=False)
            self._show(uri)

    def _place(self, uri: str, *, is_new: bool) -> None:
        """Find the origin's step. One inside an active turn is known only as the chat is made."""
        facts = self._about(uri)
        origin = facts.origin
        if origin is None or origin.turn is None:
            return
        source, step = self._threads.get(origin.thread), None
        if source is not None:
            head = source.history.head
            is_active = head.state.get(("activeTurn", "id")) == origin.turn
            step = turn_marks.end_step(head, origin.turn)
            if is_active and is_new and origin.kind == SIDE_CHAT:
                step = source.history.last
            if step is not None and origin.kind == SIDE_CHAT:
                facts.context = _history_through(source, origin.turn, is_active=is_active)
        if step is None:
            self._unplaced.setdefault(origin.thread, []).append(uri)
        facts.origin = replace(origin, step=step)

    def _show(self, uri: str) -> None:
        timeline, facts = self._threads.get(uri), self._about(uri)
        if facts.is_default and not self._has_named_default:
            self._has_named_default = True
            for each in self._threads.values():
                each.is_default = False
        stands_in = facts.is_chat and facts.caller is None and not self._has_named_default
        if timeline is not None:
            timeline.title = facts.title or facts.prompt
            timeline.parent = facts.caller or facts.session
            timeline.origin, timeline.context = facts.origin, facts.context
            timeline.is_default = facts.is_default or stands_in
            timeline.metadata = without_nulls({"session": facts.session if facts.is_chat else None})


def _history_through(source: Timeline, turn_id: str, *, is_active: bool) -> tuple[Message, ...]:
    head, count = source.history.head, 0
    if is_active:
        return (*source.context, *head.messages)
    for turn in objects_in(head.state.value, "turns"):
        count += len(turn_messages(turn)[0])
        if turn.get("id") == turn_id:
            return (*source.context, *head.messages[:count])
    return ()


def _suggested_by(uri: str) -> _Facts:
    """How VS Code spells its URIs is all there is to go by until a session says otherwise."""
    if uri in ROOTS:
        return _Facts(title="Host")
    if uri.endswith("/annotations"):
        return _Facts(session=uri.removesuffix("/annotations"), title="Annotations")
    facts = _Facts(is_chat=uri.startswith("ahp-chat:"))
    if named := _VS_CODE_CHAT.fullmatch(uri):
        facts.is_default = named[1] == "default"
        try:
            session = binascii.a2b_base64(named[2].translate(_FROM_URL_ALPHABET) + "==")
        except binascii.Error:
            return facts
        facts.session = session.decode() if _URI.fullmatch(session) else None
    return facts
