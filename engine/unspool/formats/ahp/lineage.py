"""Where each channel belongs: chats under their session, and forks under their origin."""

import binascii
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from unspool.adapter import ThreadWriter
from unspool.formats.ahp import conversation
from unspool.formats.ahp.messages import prompt_in, turn_messages
from unspool.formats.ahp.protocol import ROOTS, header_of, objects_in, uri_text
from unspool.model.ahp import FORK, SIDE_CHAT
from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_VS_CODE_CHAT = re.compile(r"ahp-chat://([^/]+)/([A-Za-z0-9_-]+)(?:/.*)?")
_URI = re.compile(rb"[A-Za-z][A-Za-z0-9+.-]*:/[!-~]*")
_FROM_URL_ALPHABET = str.maketrans("-_", "+/")


@dataclass
class _ChannelInfo:
    """What is known of a channel, often before it has a thread."""

    is_chat: bool = False
    session: str | None = None
    # The chat whose tool call started this sub-agent.
    caller: str | None = None
    call_id: str | None = None
    project: str | None = None
    title: str | None = None
    # The first prompt, which stands in for a title.
    prompt: str | None = None
    origin: Origin | None = None
    # For a side chat: the history that the model is told.
    context: tuple[Message, ...] = ()
    is_default: bool = False


class Lineage:
    """Collects what any message says about a channel, and keeps its thread's info up to date."""

    def __init__(self, threads: Mapping[str, ThreadWriter]) -> None:
        self._threads = threads
        self._infos: dict[str, _ChannelInfo] = {}
        self._defaults: dict[str, str | None] = {}
        # Until the log names a default, any chat is a better guess than the root or a session.
        self._has_named_default = False
        # By source chat: its forks and side chats that start from a turn that it has not shown yet.
        self._origins_without_step: dict[str, list[str]] = {}

    def session_of(self, uri: str) -> str | None:
        return self._info(uri).session

    def origin_of(self, uri: str, state: JsonObject) -> Origin | None:
        self._read_origin(uri, state.get("origin"), is_new=False)
        return self._info(uri).origin

    def opened(self, uri: str) -> None:
        self._update_thread(uri)

    def read_snapshot(self, uri: str, state: JsonObject) -> None:
        info = self._info(uri)
        self._set_project(uri, _project_in(header_of(state)))
        is_older_session = header_of(state) is not state and "turns" in state
        if is_older_session or "chats" in state:
            info.is_default = is_older_session
            for summary in objects_in(state, "chats"):
                self._read_summary(uri, summary, is_new=False)
            self._set_default(uri, uri_text(state.get("defaultChat")))
        elif "turns" in state:
            info.is_chat = True
            self._read_origin(uri, state.get("origin"), is_new=False)
        self._set_session(lenient(state.get("claim"), "session", str), uri)
        # A chat's own title is never updated; its session has the current one.
        title = lenient(header_of(state), "title", str)
        info.title = (info.title or title) if info.is_chat else (title or info.title)
        self._read_prompts(uri, [*objects_in(state, "turns"), state.get("activeTurn")])
        self._retry_origins(uri)
        self._update_thread(uri)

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
            self._info(uri).title = lenient(action, "title", str)
            self._update_thread(uri)
        elif kind == "session/turnStarted" and uri not in self._defaults:
            self._info(uri).is_default = True
            self._update_thread(uri)
        elif kind == "chat/turnsLoaded":
            self._retry_origins(uri)

    def read_success(self, method: str, channel: str, params: JsonObject) -> None:
        """Take a new chat's origin from the request that made it, as older hosts record none."""
        chat = uri_text(params.get("chat"))
        if method == "createChat" and chat is not None:
            source = lenient(params, "source", dict)
            origin = source and {"kind": FORK, **source}
            self._read_summary(channel, {"resource": chat, "origin": origin}, is_new=True)
        elif method == "createSession" and (fork := lenient(params, "fork", dict)):
            origin = {"kind": FORK, "chat": fork.get("session"), "turnId": fork.get("turnId")}
            self._read_origin(channel, origin, is_new=True)
            self._update_thread(channel)

    def _info(self, uri: str) -> _ChannelInfo:
        if uri not in self._infos:
            self._infos[uri] = _info_from_uri(uri)
        return self._infos[uri]

    def _set_session(self, session: str | None, uri: str | None) -> None:
        if session is not None and uri is not None:
            self._info(uri).session = session
            self._update_thread(uri)

    def _set_project(self, uri: str, project: str | None) -> None:
        if project is not None and project != self._info(uri).project:
            self._info(uri).project = project
            for chat in [each for each, info in self._infos.items() if info.session == uri]:
                self._update_thread(chat)

    def _read_prompts(self, uri: str, turns: list[Json]) -> None:
        info = self._info(uri)
        if info.prompt is None:
            texts = (one_line(lenient(prompt_in(each), "text", str) or "", 80) for each in turns)
            info.prompt = next(filter(None, texts), None)
            self._update_thread(uri)

    def _read_summary(self, session: str, summary: Json, *, is_new: bool) -> None:
        chat = uri_text(lenient(summary, "resource", str))
        if chat is not None:
            info = self._info(chat)
            info.is_chat, info.title = True, lenient(summary, "title", str) or info.title
            info.project = _project_in(summary) or info.project
            self._read_origin(chat, summary.get("origin"), is_new=is_new)
            self._set_session(session, chat)

    def _set_default(self, session: str, chat: str | None) -> None:
        earlier, self._defaults[session] = self._defaults.get(session), chat
        for each in filter(None, (earlier, chat)):
            self._info(each).is_default = each == chat
            self._update_thread(each)

    def _read_origin(self, uri: str, origin: Json, *, is_new: bool) -> None:
        info, kind = self._info(uri), lenient(origin, "kind", str)
        source = kind and uri_text(origin.get("chat"))
        if kind == "tool" and source:
            info.caller, info.call_id = source, lenient(origin, "toolCallId", str)
        elif kind in (FORK, SIDE_CHAT) and source and info.origin is None:
            turn, selection = lenient(origin, "turnId", str), lenient(origin, "selection", dict)
            info.origin = Origin(source, None, kind, turn=turn, selection=selection)
            self._find_origin_step(uri, is_new=is_new)

    def _retry_origins(self, source: str) -> None:
        for uri in self._origins_without_step.pop(source, ()):
            self._find_origin_step(uri, is_new=False)
            self._update_thread(uri)

    def _find_origin_step(self, uri: str, *, is_new: bool) -> None:
        """Find the step of the source that a fork or side chat starts from.

        A step inside an active turn is known only if `is_new`: the chat is being made now.
        """
        info = self._info(uri)
        origin = info.origin
        if origin is None or origin.turn is None:
            return
        source, step = self._threads.get(origin.thread), None
        if source is not None:
            head = source.head
            is_active = head.state.get(("activeTurn", "id")) == origin.turn
            step = conversation.turn_end_step(head.scratch.value, origin.turn)
            if is_active and is_new and origin.kind == SIDE_CHAT:
                step = source.last
            if step is not None and origin.kind == SIDE_CHAT:
                info.context = _history_through(source, origin.turn, is_active=is_active)
        if step is None:
            self._origins_without_step.setdefault(origin.thread, []).append(uri)
        info.origin = replace(origin, step=step)

    def _update_thread(self, uri: str) -> None:
        thread, info = self._threads.get(uri), self._info(uri)
        if info.is_default and not self._has_named_default:
            self._has_named_default = True
            for each in self._threads.values():
                each.is_default = False
        stands_in = info.is_chat and info.caller is None and not self._has_named_default
        if thread is not None:
            thread.title = info.title or info.prompt
            thread.parent = info.caller or info.session
            of_session = self._infos.get(info.session or "")
            thread.project = info.project or (of_session.project if of_session else None)
            thread.parent_call = info.call_id
            thread.origin, thread.context = info.origin, info.context
            thread.is_default = info.is_default or stands_in
            thread.metadata = without_nulls({"session": info.session if info.is_chat else None})


def _project_in(holder: JsonObject) -> str | None:
    """The first working directory: as a path if it is local, and otherwise as its URI."""
    listed = lenient(holder, "workingDirectories", list) or [holder.get("workingDirectory")]
    uri = uri_text(listed[0])
    return unquote(uri.removeprefix("file://")) if uri and uri.startswith("file:///") else uri


def _history_through(source: ThreadWriter, turn_id: str, *, is_active: bool) -> tuple[Message, ...]:
    head, count = source.head, 0
    if is_active:
        return (*source.context, *head.messages)
    for turn in objects_in(head.state.value, "turns"):
        count += len(turn_messages(turn)[0])
        if turn.get("id") == turn_id:
            return (*source.context, *head.messages[:count])
    return ()


def _info_from_uri(uri: str) -> _ChannelInfo:
    """What VS Code's way of spelling URIs implies, until a session says otherwise."""
    if uri in ROOTS:
        return _ChannelInfo(title="Host")
    if uri.endswith("/annotations"):
        return _ChannelInfo(session=uri.removesuffix("/annotations"), title="Annotations")
    info = _ChannelInfo(is_chat=uri.startswith("ahp-chat:"))
    if named := _VS_CODE_CHAT.fullmatch(uri):
        info.is_default = named[1] == "default"
        try:
            session = binascii.a2b_base64(named[2].translate(_FROM_URL_ALPHABET) + "==")
        except binascii.Error:
            return info
        info.session = session.decode() if _URI.fullmatch(session) else None
    return info
