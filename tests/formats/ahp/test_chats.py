"""The family of chats in a log, and the requests that fork and rewind one."""

import json

import pytest

import unspool
from formats.ahp.script import (
    CHAT,
    SESSION,
    Script,
    chat_state,
    connected,
    prompt,
    session_state,
    summary,
    turn,
)
from support import FIXTURES, ROOT, run_cli
from unspool.analysis.findings import findings_of
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.branching.restore import plan_restore
from unspool.errors import Refusal
from unspool.workspace.registry import format_named

DEMO = ROOT / "fixtures" / "unspool_demos" / "runs" / "ahp.jsonl"
NEW = "ahp-chat:/new"


def request_for(log, **request):
    plan = plan_fork(log.timeline(), ForkRequest(to="ahp", **request), log.timelines.values())
    return json.loads(plan.written.data)["params"]


def two_turns(**settings):
    """One finished turn and an active one."""
    script = connected(workingDirectories=["file:///a", "file:///b"], **settings)
    script.exchange("t1", "First", "Done")
    script.start("t2", "Second")
    script.write("t2", "So far")
    return script


def test_the_family_of_the_demo():
    log = unspool.open(DEMO)
    main, session = log.timeline(), "demo:/invoices"
    side, fork, helper = (
        log.timeline(f"ahp-chat://{name}/") for name in ("side", "fork", "subagent")
    )
    assert main.id.startswith("ahp-chat://default/") and main.title == "One cent too much"
    assert [each.parent for each in (main, side, fork, helper)] == [session] * 3 + [fork.id]
    assert log.timeline("ahp-terminal").parent == session and helper.origin is None
    assert fork.origin.brief() == {
        "thread": main.id,
        "step": main.at("turn:find").step,
        "kind": "fork",
    }
    assert (side.origin.turn, side.origin.selection["text"]) == ("fix", "the ledger export")
    assert list(side.context) == main.at(side.origin.step).messages
    assert side.context[-1].content.endswith("add up to it. ")
    assert main.at("turn:fix").messages[-1].content.endswith("because of that.")


@pytest.mark.parametrize("source", [{"kind": "fork"}, {}])
def test_a_successful_request_is_evidence_enough_of_a_fork(tmp_path, source):
    script = two_turns()
    script.ask("createChat", SESSION, chat=NEW, source={**source, "chat": CHAT, "turnId": "t1"})
    script.answer()
    script.subscribe(NEW, chat_state(NEW, origin={"kind": "user"}))
    fork = script.open(tmp_path).timeline(NEW)
    assert (fork.parent, fork.origin.brief()) == (
        SESSION,
        {"thread": CHAT, "step": 6, "kind": "fork"},
    )


def test_an_origin_gets_its_step_once_the_source_shows_the_turn(tmp_path):
    script = Script()
    script.subscribe(
        NEW, chat_state(NEW, origin={"kind": "sideChat", "chat": CHAT, "turnId": "t1"})
    )
    assert script.open(tmp_path).timeline(NEW).origin.step is None
    script.subscribe(CHAT, chat_state(turns=[turn("t1", "A", "B"), turn("t2", "C", "D")]))
    side = script.open(tmp_path).timeline(NEW)
    assert (side.origin.step, [each.content for each in side.context]) == (2, ["A", "B"])


def test_origins_that_loop_are_survived(tmp_path):
    script = Script()
    for uri, other in ((CHAT, NEW), (NEW, CHAT)):
        script.subscribe(
            uri, chat_state(uri, origin={"kind": "fork", "chat": other, "turnId": "t"})
        )
    assert ["circle" in each.message for each in script.open(tmp_path).problems] == [True]


def test_a_moved_chat_is_under_its_new_session(tmp_path):
    script = connected("1.0.0")
    script.subscribe("ahp-session:/other", session_state(chats=[], defaultChat=None))
    script.act(SESSION, "session/chatRemoved", chat=CHAT)
    script.act("ahp-session:/other", "session/chatAdded", summary=summary(CHAT))
    chat = script.open(tmp_path).timeline(CHAT)
    assert (chat.parent, chat.is_default) == ("ahp-session:/other", False)


def test_the_request_for_a_fork(tmp_path):
    edits = Edits(new_messages=["Try again"])
    log = two_turns().open(tmp_path)
    assert request_for(log, at="turn:t1", id="new", edits=edits, working_directories=["x"]) == {
        "channel": SESSION,
        "chat": NEW,
        "initialMessage": prompt("Try again"),
        "source": {"kind": "fork", "chat": CHAT, "turnId": "t1"},
    }


def test_the_request_for_a_side_chat_has_directories_only_if_they_were_chosen(tmp_path):
    log, selection = two_turns().open(tmp_path), {"text": " far\n", "responsePartId": "p"}
    params = request_for(log, side_chat=True, selection=selection)
    assert params["source"] == {
        "kind": "sideChat",
        "chat": CHAT,
        "turnId": "t2",
        "selection": selection,
    }
    assert "workingDirectories" not in params
    chosen = request_for(log, side_chat=True, working_directories=["file:///b"])
    assert chosen["workingDirectories"] == ["file:///b"]


def test_a_turn_inside_a_snapshot_can_be_forked_and_restored(tmp_path):
    log = connected(chat=chat_state(turns=[turn("t1", "A", "B"), turn("t2", "C", "D")])).open(
        tmp_path
    )
    params = request_for(log, at="turn:t1", edits=Edits(new_messages=["E"]))
    assert (params["source"]["turnId"], params["initialMessage"]["text"]) == ("t1", "E")
    action = plan_restore(log, log.timeline(), "turn:t1", Edits()).restoration.action
    assert action == {"type": "chat/truncated", "turnId": "t1"}


@pytest.mark.parametrize(
    ("settings", "asked", "rule"),
    [
        ({}, {"at": "turn:t2"}, "completed turn"),
        ({}, {"at": 2}, "needs a source turn"),
        ({}, {"at": "turn:t1", "edits": Edits(sets=[("/title", "x")])}, "cannot edit the state"),
        ({}, {"at": "turn:t1", "edits": Edits(model="other")}, "the model"),
        ({}, {"at": "turn:t1", "edits": Edits(message_texts={0: "x"})}, "cannot edit the history"),
        (
            {},
            {"side_chat": True, "edits": Edits(message_texts={1: "x"})},
            "cannot edit the history",
        ),
        ({}, {"at": "turn:t1", "edits": Edits(new_messages=["a", "b"])}, "more than one"),
        ({}, {"at": "turn:t1", "id": CHAT}, "its own source"),
        ({}, {"side_chat": True, "working_directories": ["file:///c"]}, "among the session's"),
        ({"capabilities": None}, {"at": "turn:t1"}, "multipleChats"),
        (
            {"capabilities": {"multipleChats": {"fork": True}}},
            {"side_chat": True},
            "multipleChats.sideChat",
        ),
        (
            {"capabilities": {"multipleChats": {"sideChat": True}}},
            {"side_chat": True, "working_directories": ["file:///a"]},
            "multipleWorkingDirectories",
        ),
    ],
)
def test_each_refusal_names_its_rule(tmp_path, settings, asked, rule):
    with pytest.raises(Refusal, match=rule):
        request_for(two_turns(**settings).open(tmp_path), **asked)


def test_capabilities_do_not_apply_where_the_log_lacks_them(tmp_path):
    assert request_for(two_turns(version=None).open(tmp_path), at="turn:t1")["channel"] == SESSION


def test_a_turn_that_the_host_no_longer_has_is_refused():
    log = unspool.open(FIXTURES / "ahp" / "ahp-pantry.jsonl")
    with pytest.raises(Refusal, match="'t4' is gone"):
        request_for(log, at="turn:t4")
    with pytest.raises(Refusal, match="'t4' is gone"):
        plan_restore(log, log.timeline(), "turn:t4", Edits())


def test_only_a_chat_can_be_the_source_of_a_request():
    ahp = format_named("ahp")
    threads = [
        *unspool.open(DEMO).timelines.values(),
        *unspool.open(FIXTURES / "unspool").timelines.values(),
    ]
    allowed = [each.id.partition("://")[0] for each in threads if ahp.fork_refusal(each) is None]
    assert allowed == ["ahp-chat"] * 4


@pytest.mark.parametrize(
    ("at", "kept"), [("turn:t1", {"turnId": "t1"}), ("end", {"turnId": "t1"}), (2, {})]
)
def test_a_restore_keeps_whole_turns(tmp_path, at, kept):
    script = two_turns()
    log = script.open(tmp_path)
    restoration = plan_restore(log, log.timeline(), at, Edits()).restoration
    assert (restoration.action, restoration.path) == ({"type": "chat/truncated", **kept}, None)
    script.send({**script.envelope(CHAT, ""), "action": restoration.action})
    assert len(script.open(tmp_path).timeline().at().messages) == 2 * len(kept)


def test_a_restore_never_drops_turns_that_it_cannot_see(tmp_path):
    log = connected(chat=chat_state(turnsNextCursor="older")).open(tmp_path)
    for at in (0, "end"):
        with pytest.raises(Refusal, match="not known"):
            plan_restore(log, log.timeline(), at, Edits())


@pytest.mark.parametrize("edits", [Edits(sets=[("/title", "x")]), Edits(new_messages=["x"])])
def test_a_restore_cannot_carry_edits(tmp_path, edits):
    log = two_turns().open(tmp_path)
    with pytest.raises(Refusal, match="a truncation cannot"):
        plan_restore(log, log.timeline(), "turn:t1", edits)


def test_before_chats_the_action_is_the_sessions():
    log = unspool.open(FIXTURES / "ahp" / "ahp-library.jsonl")
    action = plan_restore(log, log.timeline(), "end", Edits()).restoration.action
    assert action == {"type": "session/truncated", "turnId": "l1"}


def test_the_command_writes_a_request_in_vs_codes_spelling(tmp_path):
    out = tmp_path / "request.json"
    result = run_cli("fork", DEMO, "--at", "turn:find", "--to", "ahp", "--out", out)
    assert result.returncode == 0, result.stderr
    request = json.loads(out.read_text())
    params = unspool.CreateChatParams.from_json(request["params"])
    assert (request["method"], params.channel) == ("createChat", "demo:/invoices")
    assert params.chat.rpartition("/")[2] == params.source.chat.rpartition("/")[2]


def test_decisions_name_the_tool_that_they_are_about():
    shown = [step.summary for step in unspool.open(DEMO).timeline().steps()]
    assert shown[24:26] == ["proposes: approve edit", "approved edit"]
    reason = "the call is not waiting for approval"
    assert shown[39] == f"chat/toolCallConfirmed was rejected: {reason} (deny edit)"


def test_a_chat_goes_by_its_first_prompt_until_it_has_a_title(tmp_path):
    script = two_turns()
    script.subscribe(NEW, chat_state(NEW, turns=[turn("t", "Two\nlines", "Yes")]))
    log = script.open(tmp_path)
    assert (log.timeline(CHAT).title, log.timeline(NEW).title) == ("First", "Two lines")
    script.act(SESSION, "session/chatUpdated", chat=CHAT, changes={"title": "Sums"})
    assert script.open(tmp_path).timeline(CHAT).title == "Sums"


def test_the_only_chat_is_taken_where_no_default_is_named(tmp_path):
    script = Script()
    script.initialize()
    script.subscribe(CHAT, chat_state())
    assert script.open(tmp_path).timeline().id == CHAT
    script.subscribe(SESSION, session_state(defaultChat=None))
    assert script.open(tmp_path).timeline().id == CHAT
    script.act(SESSION, "session/chatAdded", summary=summary(NEW))
    script.subscribe(NEW, chat_state(NEW))
    with pytest.raises(unspool.UnspoolError, match=f"{CHAT}, {NEW}"):
        script.open(tmp_path).timeline()
    script.act(SESSION, "session/defaultChatChanged", defaultChat=NEW)
    assert script.open(tmp_path).timeline().id == NEW


@pytest.mark.parametrize(
    ("tools", "finding"), [(["view"], "tool error from view"), (["view", "edit"], "tool error")]
)
def test_a_snapshot_names_the_tools_that_failed_in_it(tmp_path, tools, finding):
    failed = {"status": "completed", "success": False, "error": {"message": "No"}}
    calls = [{"toolCallId": tool, "toolName": tool, **failed} for tool in tools]
    parts = [{"kind": "toolCall", "toolCall": call} for call in calls]
    script = connected(chat=chat_state(turns=[turn("t", "Go", "", responseParts=parts)]))
    timeline = script.open(tmp_path).timeline()
    assert timeline.step("end").summary.endswith(f"failed calls of {', '.join(tools)}")
    assert all(each.message.startswith(finding) for each in findings_of(timeline.history))
    assert len(findings_of(timeline.history)) == len(tools)
