"""The rules for starting a chat from a turn of another."""

from collections.abc import Iterable, Sequence

from unspool.adapter import ThreadView
from unspool.adapter.forks import ChatRules, Sessions
from unspool.errors import PositionError, Refusal
from unspool.model.ahp import FORK, ChatSource, CreateChatParams
from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.model.tirea import Thread
from unspool.replay.positions import find_turn
from unspool.replay.timeline import Timeline
from unspool.replay.turns import Turn
from unspool.values.fields import lenient, without_nulls
from unspool.workspace.log import Log
from unspool.workspace.registry import format_named


def rules_for(source: Timeline, threads: Iterable[Timeline]) -> ChatRules | None:
    format = format_named(source.format)
    if not isinstance(format, Sessions):
        return None
    return format.chat_rules(ThreadView(source), map(ThreadView, threads))


def check_turn(source: Timeline, kind: str, turn_id: str) -> Turn:
    try:
        turn = find_turn(source.history, turn_id)
    except PositionError as error:
        raise Refusal(f"the source turn must exist: {error}") from None
    if kind == FORK and not turn.completed:
        raise Refusal(
            f"a fork by turn needs a completed turn, and turn '{turn.id}' is still active; "
            "start a side chat, or fork at a step"
        )
    return turn


def check_session(
    rules: ChatRules | None, kind: str | None, directories: Sequence[str] | None
) -> Sequence[str] | None:
    """Refuse what the session does not allow. Returns the new chat's working directories."""
    if rules is None:
        return None if kind == FORK else directories
    if rules.capabilities is not None:
        chats = lenient(rules.capabilities, "multipleChats", dict)
        if chats is None:
            raise Refusal("a new chat needs the multipleChats capability, which the agent lacks")
        if kind is not None and chats.get(kind) is not True:
            what = "fork" if kind == FORK else "side chat"
            raise Refusal(
                f"a {what} needs the multipleChats.{kind} capability, which the agent lacks"
            )
    if kind == FORK:
        inherited = rules.chat_directories
        return rules.session_directories if inherited is None else inherited
    if directories is None:
        return rules.session_directories
    capabilities = rules.capabilities
    if capabilities is not None and capabilities.get("multipleWorkingDirectories") in (None, False):
        raise Refusal(
            "choosing working directories needs the multipleWorkingDirectories capability, "
            "which the agent lacks"
        )
    for directory in directories if rules.session_directories is not None else ():
        if directory not in (rules.session_directories or ()):
            raise Refusal(f"working directories must be among the session's; '{directory}' is not")
    return directories


def messages_through(source: Timeline, turn: Turn) -> list[Message]:
    """The conversation to the end of a turn; for an active turn, up to its response so far."""
    return source.at(turn.last).messages[: turn.message_count]


def create_chat(log: Log, params: CreateChatParams) -> Thread:
    """The chat that `params` describes, as a thread value. Nothing is written.

    Its `metadata` has the `origin`, the `working_directories` and, for a side chat, the history
    as `context`. A request that breaks a rule raises an `UnspoolError` that names the rule.
    """
    threads, asked = log.timelines, params.source
    if asked is not None and asked.chat == params.chat:
        raise Refusal("a chat cannot be its own source")
    if params.chat in threads:
        raise Refusal(f"a new chat needs an unused id, and '{params.chat}' exists")
    source = _source_of(log, params)
    rules = rules_for(source, threads.values()) if source else None
    if asked is not None and rules is not None:
        listed = rules.chats is None or asked.chat in rules.chats
        if rules.session != params.channel or not listed:
            raise Refusal(
                f"the source chat must belong to the session: '{asked.chat}' is not in "
                f"'{params.channel}'"
            )
    directories = check_session(rules, asked.kind if asked else None, params.working_directories)
    metadata = {"working_directories": None if directories is None else list(directories)}
    chat = Thread(params.chat, metadata=without_nulls(metadata))
    if asked is not None and source is not None:
        chat = _from_source(chat, source, asked)
    if params.initial_message is not None:
        chat = chat.with_message(Message("user", params.initial_message["text"]))
    return chat


def _source_of(log: Log, params: CreateChatParams) -> Timeline | None:
    """The source chat, or for a plain chat any thread that shows the session's rules."""
    threads = log.timelines
    if params.source is None:
        members = (each for each in threads.values() if each.parent == params.channel)
        return next(members, threads.get(params.channel))
    if params.source.chat not in threads:
        raise Refusal(f"the source chat must exist, and there is no '{params.source.chat}'")
    return threads[params.source.chat]


def _from_source(chat: Thread, source: Timeline, asked: ChatSource) -> Thread:
    turn = check_turn(source, asked.kind, asked.turn_id)
    history = messages_through(source, turn)
    origin = Origin(
        source.source_id, turn.last, asked.kind, turn=turn.id, selection=asked.selection
    )
    metadata = chat.metadata | {"origin": origin.to_json()}
    if asked.kind != FORK:
        metadata["context"], history = [message.to_json() for message in history], []
    return Thread(
        chat.id,
        resource_id=source.owner,
        messages=tuple(history),
        state=source.at(turn.last).state,
        metadata=metadata,
    )
