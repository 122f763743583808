"""What to send a host to fork or rewind a chat, and what its session allows."""

import base64
import re
import uuid
from collections.abc import Iterable
from pathlib import Path

from unspool.adapter import Draft, Restoration, ThreadView, Written
from unspool.adapter.forks import ChatRules
from unspool.errors import Refusal
from unspool.formats.ahp import protocol
from unspool.formats.ahp.protocol import objects_in
from unspool.formats.ahp.rotation import family_of
from unspool.model.ahp import FORK, ChatSource, CreateChatParams
from unspool.values.codec import dumps
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import counted
from unspool.values.times import now
from unspool.values.types import MISSING, Json, JsonObject

_CHAT_ID = re.compile(r"[A-Za-z0-9._~-]+")
_ELSEWHERE = "fork to another format to keep the edit"


def session_of(source: ThreadView) -> str | None:
    """The URI of a chat's session; None for any other thread, or if the log does not say."""
    return lenient(source.metadata, "session", str) if source.format == "ahp" else None


def _latest_state(thread: ThreadView | None) -> Json:
    return {} if thread is None else thread.at(thread.last).state


def _directories(holder: Json) -> list[str] | None:
    single = lenient(holder, "workingDirectory", str)
    return [single] if single else lenient(holder, "workingDirectories", list)


def chat_rules(source: ThreadView, threads: Iterable[ThreadView]) -> ChatRules | None:
    session_uri = session_of(source) or source.id
    # A folder may hold the same channels from several connections; the chat's own wins.
    others = [each for each in threads if (each.format, each.retired) == ("ahp", source.retired)]
    others.sort(key=lambda each: _is_same_connection(each, source))
    by_uri = {each.id: each for each in (*others, source)}
    session = by_uri.get(session_uri)
    state = _latest_state(session)
    if session_of(source) is None and "chats" not in state:
        return None
    # Without a snapshot, a list holds only what was added since the log began.
    is_whole = session is not None and session.at(session.last).scratch["has_snapshot"]
    summaries = {lenient(each, "resource", str): each for each in objects_in(state, "chats")}
    header = protocol.header_of(state)
    own = _directories(_latest_state(source))
    agents = (
        each
        for uri in protocol.ROOTS
        for each in objects_in(_latest_state(by_uri.get(uri)), "agents")
    )
    agent = next((each for each in agents if each.get("provider") == header.get("provider")), None)
    return ChatRules(
        session_uri,
        [str(chat) for chat in summaries] if is_whole else None,
        (_directories(header) or []) if is_whole else None,
        _directories(summaries.get(source.id)) if own is None else own,
        None if agent is None else lenient(agent, "capabilities", dict) or {},
    )


def create_chat_request(draft: Draft) -> Written:
    source, origin = draft.source, draft.origin
    session = session_of(source)
    assert session is not None, "fork_refusal comes first"
    if origin.turn is None:
        raise Refusal(f"createChat needs a source turn, and none has begun at step {origin.step}")
    _require_held(_latest_state(source), origin.turn, or_active=origin.kind != FORK)
    _refuse_setting_edits(draft, "createChat")
    added = _added_message(draft)
    params = CreateChatParams(
        session,
        _new_chat_uri(draft, session),
        added,
        ChatSource(origin.kind, source.id, origin.turn, origin.selection),
        draft.working_directories if draft.directories_were_chosen else None,
    )
    request = {"jsonrpc": "2.0", "id": 1, "method": "createChat", "params": params.to_json()}
    resume = (
        "Send this request on a connection to the host, with an id of that connection's, "
        f"then subscribe to {params.chat}"
    )
    if added is not None:
        message = params.to_json()["initialMessage"]
        action = {"type": "chat/turnStarted", "turnId": str(uuid.uuid4()), "startedAt": now()}
        dispatch = {"channel": params.chat, "clientSeq": 1, "action": action | {"message": message}}
        notification = {"jsonrpc": "2.0", "method": "dispatchAction", "params": dispatch}
        resume += (
            "\nVS Code's host ignores initialMessage. If the chat has no turn of that message, "
            f"send this too, with that connection's next clientSeq:\n{dumps(notification)}"
        )
    return Written((dumps(request, 2) + "\n").encode(), params.chat, resume, MISSING, None)


def _added_message(draft: Draft) -> str | None:
    """The text of the one user message that the draft adds, if any. Other edits are refused."""
    inherited = draft.context[len(draft.source.context) :]
    wanted = draft.messages if draft.origin.kind == FORK else (*inherited, *draft.messages)
    own = {id(message) for message in draft.frame.messages}
    added = [message for message in wanted if id(message) not in own]
    # An edited prompt still has its turn's id.
    if len(added) > 1 or any(each.role != "user" or each.id is not None for each in added):
        raise Refusal(
            f"createChat cannot edit the history, or add more than one user message; {_ELSEWHERE}"
        )
    return added[0].content if added else None


def _is_same_connection(one: ThreadView, other: ThreadView) -> bool:
    first, second = Path(one.file), Path(other.file)
    return (first.parent, family_of(first)) == (second.parent, family_of(second))


def _new_chat_uri(draft: Draft, session: str) -> str:
    name = draft.id if draft.id_was_chosen else str(uuid.uuid4())
    if name.startswith("ahp-chat:"):
        uri = name
    elif not _CHAT_ID.fullmatch(name):
        raise Refusal("a chat's id is an ahp-chat: URI, or only letters, digits and . _ ~ -")
    elif draft.source.id.startswith("ahp-chat://"):
        # VS Code finds a chat's session in its URI.
        encoded = base64.urlsafe_b64encode(session.encode(errors="replace")).decode().rstrip("=")
        uri = f"ahp-chat://{name}/{encoded}"
    else:
        uri = f"ahp-chat:/{name}"
    if uri == draft.source.id:
        raise Refusal("a chat cannot be its own source")
    return uri


def _require_held(state: JsonObject, turn_id: str, *, or_active: bool) -> None:
    """Refuse unless the chat, in this state, still has the turn."""
    if any(turn.get("id") == turn_id for turn in objects_in(state, "turns")):
        return
    if lenient(state.get("activeTurn"), "id", str) != turn_id:
        raise Refusal(
            f"the host must still have the turn, and '{turn_id}' is gone from the chat by the end "
            "of the log; a fork to another format can start from it"
        )
    if not or_active:
        raise Refusal(f"a fork needs a completed turn, and turn '{turn_id}' is still active")


def _refuse_setting_edits(draft: Draft, what: str) -> None:
    if draft.state_changes or draft.run_changes:
        raise Refusal(f"{what} cannot edit the state, the model or the system prompt; {_ELSEWHERE}")


def truncation(draft: Draft) -> Restoration:
    """The action that rewinds a chat to the last turn that had finished at the draft's step."""
    source, base = draft.source, draft.base
    state, latest = base.state, _latest_state(source)
    if "turns" not in latest:
        raise Refusal("only a chat with turns can be restored; fork this channel instead")
    _refuse_setting_edits(draft, "a truncation")
    if draft.unchanged_messages < max(len(draft.messages), len(base.messages)):
        raise Refusal(f"a truncation cannot edit or add messages; {_ELSEWHERE}")
    turns = objects_in(state, "turns")
    if draft.origin.turn is not None:
        ids = [turn.get("id") for turn in turns]
        turns = turns[: ids.index(draft.origin.turn) + 1] if draft.origin.turn in ids else turns
    if not turns and (state.get("turnsNextCursor") or "turns" not in state):
        raise Refusal(
            f"the turns before step {draft.frame.step} are not known, and a truncation to there "
            "would remove them too"
        )
    turn_id = lenient(turns[-1], "id", str) if turns else None
    if turn_id is not None:
        _require_held(latest, turn_id, or_active=False)
    kind = "session/truncated" if protocol.header_of(latest) is not latest else "chat/truncated"
    notes = [f"No file is changed: dispatch this action on {source.id} to rewind the host."]
    held = counted(len(objects_in(latest, "turns")), "finished turn")
    notes.append(f"It keeps {len(turns)} of the {held} that the chat has at the end of the log.")
    if state.get("activeTurn") is not None:
        notes.append("A host keeps only whole turns, so the one in progress at this step goes too.")
    return Restoration(action=without_nulls({"type": kind, "turnId": turn_id}), notes=notes)
