"""The versions before and after 0.8, as upstream describes them. It has no results for these."""

from datetime import timedelta

import pytest

import unspool
from formats.ahp.script import (
    CHAT,
    SESSION,
    START,
    Script,
    chat_state,
    connected,
    prompt,
    said,
    summaries,
    summary,
)
from support import FIXTURES

BEGAN = "2026-09-01T09:00:00.000Z"
FAILURE = {"kind": "error", "error": {"errorType": "busy", "message": "Busy"}}


def begin(script):
    script.act(CHAT, "turnStarted", turnId="t", startedAt=BEGAN, message=prompt("Hi"))


def state_of(script, folder, uri=CHAT):
    log = script.open(folder)
    assert log.problems == []
    return log.timeline(uri).at().state


@pytest.mark.parametrize("version", ["0.8.0", None, "0.9.0", "1.0.0"])
def test_only_versions_before_0_9_read_the_clock(tmp_path, version):
    script = connected(version)
    begin(script)
    script.finish("t")
    script.act(CHAT, "truncated", turnId="t")
    expected = script.time if version in ("0.8.0", None) else "2026-09-01T09:00:01.500Z"
    assert state_of(script, tmp_path)["modifiedAt"] == expected


@pytest.mark.parametrize("deltas", [1, 2500])
@pytest.mark.parametrize("sign", ["shape", "initialize"])
def test_a_version_that_shows_late_holds_for_the_earlier_steps_too(tmp_path, deltas, sign):
    script = connected(None)
    begin(script)
    script.write("t", *"x" * deltas)
    if sign == "shape":
        script.act(CHAT, "error", turnId="t", duration=5, part=FAILURE)
    else:
        script.initialize("0.9.0")
    chat = script.open(tmp_path).timeline()
    assert chat.at(3).value("/modifiedAt") == BEGAN
    assert said(chat.at())[1] == ("assistant", "x" * deltas)


def test_a_resumable_error_is_a_part_and_its_turn_goes_on():
    chat = unspool.open(FIXTURES / "ahp" / "ahp-garden.jsonl").timeline()
    failed = next(step.number for step in chat.steps() if step.kind == "error")
    assert (chat.at(failed).value("/status"), chat.at(failed).run.status) == (2, "Failed")
    assert "error" not in chat.at(failed).value("/turns/0")
    resumed = chat.at(failed + 2).state
    assert (resumed["turns"], resumed["status"]) == ([], 8)
    assert sorted(resumed["activeTurn"]) == ["id", "message", "responseParts", "startedAt"]
    assert [text for _, text in said(chat.at())[1:]] == [
        "Tomatoes daily, ",
        "The model is busy.",
        "herbs twice a week.",
    ]
    assert (chat.at().value("/status"), chat.at().value("/backgroundWork")) == (33, [])


def test_only_a_resumable_error_resumes_and_error_parts_come_only_with_it(tmp_path):
    script = connected("0.9.0")
    begin(script)
    script.act(CHAT, "responsePart", turnId="t", part={**FAILURE, "resumable": True})
    script.act(CHAT, "error", turnId="t", duration=-4, part=FAILURE)
    script.act(CHAT, "turnResume", turnId="t")
    state = state_of(script, tmp_path)
    assert (state["turns"][0]["responseParts"], state["modifiedAt"]) == ([FAILURE], BEGAN)
    assert "activeTurn" not in state


@pytest.mark.parametrize(
    ("version", "lifecycle", "terminal"),
    [
        ("0.8.0", "creationFailed", {"exitCode": 3}),
        ("0.9.0", "failed", {"lifecycle": {"status": "exited", "exitCode": 3}}),
    ],
)
def test_lifecycles(tmp_path, version, lifecycle, terminal):
    script = connected(version)
    script.act(SESSION, "session/creationFailed", error={"message": "No"})
    script.subscribe("terminal:/1", {})
    script.act("terminal:/1", "terminal/exited", exitCode=3)
    assert state_of(script, tmp_path, SESSION)["lifecycle"] == lifecycle
    assert state_of(script, tmp_path, "terminal:/1") == terminal


def test_the_chat_settings_of_1_0(tmp_path):
    script = connected("1.0.0")
    script.act(CHAT, "isArchivedChanged", isArchived=True)
    script.act(CHAT, "backgroundWorkSet", work={"id": "w", "label": "old"})
    script.act(CHAT, "backgroundWorkSet", work={"id": "w", "label": "new"})
    settings = {"movable": True, "changesets": [{"label": "All"}], "canvases": []}
    for name, value in settings.items():
        script.act(CHAT, f"{name}Changed", **{name: value})
    work = [{"id": "w", "label": "new"}]
    assert state_of(script, tmp_path) == chat_state(status=65, backgroundWork=work, **settings)


@pytest.mark.parametrize(
    ("order", "expected"), [("cab", "cab"), ("ca", "abc"), ("caa", "abc"), ("cax", "abc")]
)
def test_only_a_full_permutation_reorders_chats(tmp_path, order, expected):
    script = connected("1.0.0", chats=[summary(name) for name in "abc"])
    script.act(SESSION, "session/chatsReordered", chats=list(order))
    assert (
        "".join(each["resource"] for each in state_of(script, tmp_path, SESSION)["chats"])
        == expected
    )


@pytest.mark.parametrize(
    ("swap", "expected"), [("bx", "axc"), ("ac", "cb"), ("ca", "ab"), ("xa", "abc"), ("bb", "abc")]
)
def test_replacing_a_working_directory(tmp_path, swap, expected):
    script = connected(workingDirectories=list("abc"))
    script.act(SESSION, "session/workingDirectoryReplaced", directory=swap[0], replacement=swap[1])
    assert state_of(script, tmp_path, SESSION)["workingDirectories"] == list(expected)


def test_enablement_is_stored_by_plugins_and_read_by_the_rest(tmp_path):
    off = [{"kind": "session", "enabled": False}]
    skills = [{"type": "skill", "id": "a"}, {"type": "skill", "id": "b", "enabled": False}]
    plugin = {"type": "plugin", "id": "p", "children": skills}
    script = connected(customizations=[plugin, {"type": "mcpServer", "id": "m", "enablement": off}])
    for name, enablement in {"p": off, "m": [], "a": off, "b": []}.items():
        script.act(SESSION, "session/customizationToggled", id=name, enablement=enablement)
    plugin, server = state_of(script, tmp_path, SESSION)["customizations"]
    assert (plugin["enablement"], server) == (off, {"type": "mcpServer", "id": "m"})
    assert [each["enabled"] for each in plugin["children"]] == [False, True]


@pytest.mark.parametrize(("version", "kept"), [("0.6.0", None), ("0.7.0", "{}")])
def test_a_second_ready_keeps_the_input_only_after_0_6(tmp_path, version, kept):
    script = connected(version)
    begin(script)
    script.call("t", "c", "tool")
    script.act(CHAT, "toolCallReady", turnId="t", toolCallId="c", invocationMessage="Again")
    assert (
        state_of(script, tmp_path)["activeTurn"]["responseParts"][0]["toolCall"].get("toolInput")
        == kept
    )


@pytest.mark.parametrize("version", ["0.5.0", None])
def test_until_0_5_questions_are_listed_in_the_state_and_turns_have_no_times(tmp_path, version):
    script = connected(version)
    script.act(CHAT, "turnStarted", turnId="t", message=prompt("Hi"))
    script.act(CHAT, "inputRequested", request={"id": "q"})
    script.act(CHAT, "inputAnswerChanged", requestId="q", questionId="a", answer={"state": "draft"})
    state = state_of(script, tmp_path)
    assert (state["status"], state["inputRequests"]) == (
        24,
        [{"id": "q", "answers": {"a": {"state": "draft"}}}],
    )
    script.act(CHAT, "turnComplete", turnId="t")
    done = {"id": "t", "message": prompt("Hi"), "responseParts": [], "state": "complete"}
    assert state_of(script, tmp_path) == chat_state(turns=[done], modifiedAt=script.time)


def test_in_0_4_settings_sit_under_the_summary_and_do_not_touch(tmp_path):
    script = Script(prefix="session")
    script.subscribe(SESSION, {"summary": {"status": 1, "modifiedAt": "then"}, "chats": []})
    script.act(SESSION, "titleChanged", title="Named")
    script.act(SESSION, "agentChanged", agent={"uri": "a"})
    script.act(SESSION, "isReadChanged", isRead=True)
    script.act(SESSION, "activeClientChanged", activeClient={"clientId": "c", "tools": []})
    script.act(SESSION, "activeClientToolsChanged", tools=[{"name": "t"}])
    assert state_of(script, tmp_path, SESSION) == {
        "summary": {"status": 33, "modifiedAt": "then", "title": "Named", "agent": {"uri": "a"}},
        "chats": [],
        "activeClient": {"clientId": "c", "tools": [{"name": "t"}]},
    }


def test_the_older_local_shape():
    log = unspool.open(FIXTURES / "ahp" / "ahp-library.jsonl")
    session = log.timeline()
    assert (session.id, session.title) == ("demo:/library", "Overdue books")
    assert [role for role, _ in said(session.at())] == ["user", "assistant", "tool", "assistant"]
    assert (
        session.at().value("/summary/modifiedAt") - session.at().value("/summary/createdAt") == 180
    )
    assert 'resourceRead (10ms) → data="Atlas,March"' in summaries(log.timeline("ahp-root"))


def test_the_shape_before_channels(tmp_path):
    script, session = Script(), "demo:/early"
    script.line("c2s", id=1, method="listSessions", params={})
    for uri, state in {
        "agenthost:/root": {},
        session: {"summary": {"modifiedAt": 0}, "turns": []},
    }.items():
        script.line("c2s", id=0, method="subscribe", params={"resource": uri})
        script.answer(script.snapshot(uri, state))
    started = {"type": "session/turnStarted", "turnId": "t", "userMessage": {"text": "Hi"}}
    called = {"type": "session/toolCallStart", "turnId": "t", "toolCallId": "c", "toolName": "x"}
    actions = [
        started,
        {**called, "toolClientId": "me"},
        {"type": "session/turnCancelled", "turnId": "t"},
    ]
    for seq, action in enumerate(actions, 1):
        script.send({"action": {**action, "session": session}, "serverSeq": seq})
    script.send(
        {"action": {"type": "root/activeSessionsChanged", "activeSessions": 1}, "serverSeq": 4}
    )
    log = script.open(tmp_path)
    assert set(log.timelines) == {"agenthost:/root", session}
    assert log.timeline("agenthost").at().state == {"activeSessions": 1}
    frame = log.timeline().at()
    assert frame.value("/turns/0/responseParts/0/toolCall/toolClientId") == "me"
    assert said(frame) == [("user", "Hi"), ("assistant", ""), ("tool", "The call was skipped.")]


def test_an_older_answer_with_no_value_is_paired_with_its_request(tmp_path):
    script = Script()
    script.line("s2c", method="resourceWrite", params={"uri": "file:///a"})
    script.line("c2s", method="resourceWrite")
    assert script.open(tmp_path).timeline().step(2).summary == "resourceWrite (10ms) → ok"


@pytest.mark.parametrize(("version", "faults"), [("0.8.0", 0), ("0.9.0", 1)])
def test_a_duration_past_the_calendar_matters_only_where_it_sets_a_time(tmp_path, version, faults):
    script = connected(version)
    script.start("t", "a")
    script.act(CHAT, "turnComplete", turnId="t", duration=1e30)
    causes = [each.message for each in script.open(tmp_path).problems]
    assert causes == ["bad record: 'startedAt' plus a 'duration' of 1e+30 is not a time"] * faults


@pytest.mark.parametrize("deltas", [3, 2500], ids=["at once", "after catching up"])
def test_a_version_shown_late_is_applied_to_every_earlier_step(tmp_path, deltas):
    def frames(version, folder):
        script = Script()
        if version:
            script.initialize(version)
        script.now = START + timedelta(seconds=1)
        script.subscribe(CHAT, chat_state())
        script.start("t", "Go")
        script.write("t", *["x"] * deltas)
        script.finish("t")
        script.act(CHAT, "isReadChanged", isRead=True)  # No version before 0.9 has this.
        script.exchange("u", "Again", "Done")
        folder.mkdir()
        chat = script.open(folder).timeline(CHAT)
        return [chat.at(step).state for step in (3, chat.last_step - 5, chat.last_step)]

    inferred = frames(None, tmp_path / "inferred")
    assert inferred == frames("0.9.0", tmp_path / "declared")
    assert inferred != frames("0.8.0", tmp_path / "older")
