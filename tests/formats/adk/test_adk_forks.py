"""Forks, resumed by the real Runner with a scripted model."""

import asyncio
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

import unspool
from formats.adk.adk_files import LOGS, crossing, event, exported, texts
from support import FIXTURES, PATIENCE_SECONDS, canonical, json_rows, run_cli
from unspool.analysis.compare import Comparison
from unspool.branching.edits import STAND_IN_TEXT, Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.errors import Refusal


@pytest.fixture
def adk():
    pytest.importorskip("google.adk")
    pytest.importorskip("sqlalchemy")
    from formats.adk import ferry_desk

    return ferry_desk


def fork(timeline, folder, at, pending="keep", **edits):
    request = ForkRequest(at, edits=Edits(**edits), to="adk", out=folder, pending_calls=pending)
    (plan := plan_fork(timeline, request)).save()
    return plan


def resume(adk, plan, text="Go on.", **agent):
    """The model's request, the session before the run, and who answered."""
    from google.adk.sessions import InMemorySessionService, Session

    facts, id = unspool.open(plan.path).timeline().metadata, plan.written.id
    key, model = {"app_name": facts["app_name"], "user_id": facts["user_id"]}, adk.ScriptedModel()

    async def run(service):
        session = await service.get_session(**key, session_id=id)
        desk = adk.desk(model, **agent)
        runner = adk.Runner(app_name=key["app_name"], agent=desk, session_service=service)
        events = await adk.turn(runner, id, text, key["user_id"])
        return model.requests[0], session, events[-1].author

    async def load_and_run():
        if facts["store"] != "json":
            async with adk.service_for(plan.path, facts["store"]) as service:
                return await run(service)
        # As `adk run --resume` loads one.
        saved, service = (
            Session.model_validate_json(plan.path.read_text()),
            InMemorySessionService(),
        )
        session = await service.create_session(**key, session_id=id, state=saved.state)
        for each in saved.events:
            await service.append_event(session, each)
        return await run(service)

    return asyncio.run(load_and_run())


def parts_sent(request):
    return [part for content in request.contents for part in content.parts]


def check_every_cut(adk, timeline, folder, key, **agent):
    agent["instruction"] = f"It is <{{{key}?}}>."
    asked = {each.summary for each in timeline.steps() if each.actor == "user"}
    asked |= {"Go on.", "Edited opening."}
    for step in range(timeline.last_step + 1):
        frame, edits = timeline.at(step), {f"/{key}": 1000 + step, "/user:edit": "yes"}
        first = {0: "Edited opening."} if frame.messages else {}
        plan = fork(timeline, folder, step, sets=[*edits.items()], message_texts=first)
        request, session, _ = resume(adk, plan, **agent)
        assert f"<{1000 + step}>" in request.config.system_instruction, step
        wanted = frame.state | {key: 1000 + step, "user:edit": "yes"}
        assert canonical(session.state) == canonical(wanted), step
        said = [each.content for each in frame.messages if each.role == "user"]
        sent = [part.text for part in parts_sent(request)]
        assert [each for each in sent if each in asked] == [*first.values(), *said[1:], "Go on."]


@pytest.mark.parametrize("name", ["ferry.sqlite", "ferry-1.18.sqlite", "crossing.session.json"])
def test_the_runner_resumes_an_edited_fork_from_every_step(adk, tmp_path, name):
    check_every_cut(adk, crossing(name), tmp_path, "fare")


@pytest.mark.parametrize("name", ["shop-web.db", "shop-v1.db", "shop-v0.db", "shop-export.json"])
def test_so_it_does_from_every_step_of_the_samples(adk, upstream, tmp_path, name):
    timeline = unspool.open(upstream / "adk/samples" / name).timeline("order-1")
    check_every_cut(adk, timeline, tmp_path, "total", root="shop", helper="billing")


def test_edited_calls_and_results_reach_the_model(adk, tmp_path):
    timeline = crossing()
    call = timeline.at(6).messages[1].tool_calls[1]
    said = {1: "One moment.", 2: '{"fare": 1}', 3: "high at noon"}
    plan = fork(
        timeline, tmp_path, 6, message_texts=said, arguments={(1, call.id): {"port": "Vik"}}
    )
    parts = parts_sent(resume(adk, plan)[0])
    calls = [each.function_call.args for each in parts if each.function_call]
    results = [each.function_response.response for each in parts if each.function_response]
    assert calls == [{"ticket": "adult"}, {"port": "Vik"}]
    assert results == [{"fare": 1}, {"result": "high at noon"}]
    assert "One moment." in [each.text for each in parts]
    assert unspool.open(plan.path).timeline().at(2).messages[1].thinking.startswith("Book first")


@pytest.mark.parametrize(("step", "stand_ins"), [(2, 2), (3, 2), (4, 1)])
def test_stand_ins_answer_the_calls_that_wait(adk, tmp_path, step, stand_ins):
    plan = fork(crossing(), tmp_path, step, "stand-in", new_messages=["Never mind."])
    parts = parts_sent(resume(adk, plan, None)[0])
    results = [each.function_response.response for each in parts if each.function_response]
    assert (len(results), results.count({"result": STAND_IN_TEXT})) == (2, stand_ins)
    assert parts[-1].text == "Never mind."


def test_calls_without_ids_are_edited_one_at_a_time(adk, tmp_path):
    calls = [{"function_call": {"name": "tide", "args": {"port": port}}} for port in "AB"]
    listed = [event(1, "i", "user", "Tides?"), event(2, "i", "desk", *calls)]
    timeline = unspool.open(exported(tmp_path / "s.json", listed)).timeline()
    plan = fork(timeline, tmp_path, 2, "stand-in", arguments={(1, "tide#2"): {"port": "C"}})
    parts = parts_sent(resume(adk, plan)[0])
    assert [each.function_call.args["port"] for each in parts if each.function_call] == ["A", "C"]
    assert sum(bool(each.function_response) for each in parts) == 2


@pytest.mark.parametrize("name", ["ferry.sqlite", "crossing.session.json"])
def test_a_removed_key_stays_removed_and_the_last_agent_answers(adk, tmp_path, name):
    plan = fork(crossing(name), tmp_path, "end", ops=[{"op": "remove", "path": "/fare"}])
    _, session, author = resume(adk, plan)
    assert ("fare" in session.state, author) == (False, "purser")


def test_an_edit_keeps_files_and_signatures_and_drops_a_summary_of_the_old_text(adk, tmp_path):
    image = {"inline_data": {"mime_type": "image/png", "data": "aGk="}}
    summary = {"role": "model", "parts": [{"text": "They asked about Holm."}]}
    span = {"start_timestamp": 1_700_000_001, "end_timestamp": 1_700_000_002}
    listed = [
        event(1, "i", "user", "Is this Holm?", image),
        event(2, "i", "desk", {"text": "Yes.", "thought_signature": "c2ln"}),
        event(3, "c", "user", compaction=span | {"compacted_content": summary}),
    ]
    timeline = unspool.open(exported(tmp_path / "s.json", listed)).timeline()
    assert timeline.step(3).summary == "compaction: They asked about Holm."
    assert "They asked" in str(resume(adk, fork(timeline, tmp_path, 3))[0].contents)
    edited = texts(timeline.at(1))[0].replace("Holm", "Vik")
    plan = fork(timeline, tmp_path, 3, message_texts={0: edited, 1: "No."})
    question, picture, answer, _ = parts_sent(resume(adk, plan)[0])
    assert (question.text, picture.inline_data.data) == ("Is this Vik?", b"hi")
    assert (answer.text, answer.thought_signature) == ("No.", b"sig")
    assert any("compaction" in each for each in plan.warnings)


def test_events_dated_ahead_or_out_of_order_keep_their_places_in_a_database(adk, tmp_path):
    ahead = int(time.time()) + 7200 - 1_700_000_000
    listed = [event(ahead + at, "i", "user", text) for at, text in ((2, "a"), (1, "b"))]
    timeline = unspool.open(exported(tmp_path / "s.json", listed)).timeline()
    plan = fork(timeline, tmp_path / "fork.db", "end", new_messages=["c"])
    resume(adk, plan)
    assert texts(unspool.open(plan.path).timeline().at("end")) == [*"abc", "Go on.", "Noted."]


def test_the_printed_command_resumes_an_export(adk, tmp_path, monkeypatch):
    (agent := tmp_path / "ferry").mkdir()
    (agent / "agent.py").write_text(
        "import ferry_desk\n"
        "def show(callback_context, llm_request):\n"
        "    print(llm_request.config.system_instruction)\n"
        "root_agent = ferry_desk.desk(ferry_desk.ScriptedModel())\n"
        "root_agent.before_model_callback = show\n"
    )
    plan = fork(crossing("crossing.session.json"), tmp_path / "a b.json", 6, sets=[("/fare", 77)])
    _, *arguments = shlex.split(plan.written.resume.replace("AGENT_FOLDER", "ferry"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = subprocess.run(
        [sys.executable, "-m", "google.adk.cli", *arguments],
        input="Go on.\nexit\n",
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert "The fare is <77>." in result.stdout, result.stderr
    after = unspool.open(agent).timeline().at("end")
    assert (after.state["fare"], texts(after)[-1]) == (77, "Noted.")


def test_a_fork_shows_its_edit_and_parts_from_its_origin_there(tmp_path):
    options = ("--thread", "crossing", "--at", 6, "--set", '/route="south"', "--to", "adk")
    result = run_cli("fork", LOGS / "ferry.sqlite", *options, "--out", tmp_path / "f.db", "--json")
    assert json_rows(result), result.stderr
    forked = unspool.open(tmp_path / "f.db").timeline()
    assert (forked.origin.thread, forked.origin.step) == ("crossing", 6)
    assert (forked.step(7).kind, forked.step(7).actor) == ("patch", "unspool")
    assert (forked.at(6).state["route"], forked.at(7).state["route"]) == ("north", "south")
    assert Comparison(crossing(), forked).run().diverged_at() == (7, 7)


def test_an_unedited_fork_has_the_events_of_its_source(tmp_path):
    plan = fork(crossing("crossing.session.json"), tmp_path, 6)
    found = json.loads(plan.path.read_text())["events"]
    del found[-1]["custom_metadata"]
    assert found == json.loads((LOGS / "crossing.session.json").read_text())["events"][:4]


def test_what_adk_cannot_take_is_refused_or_named(tmp_path):
    call = crossing().at(2).messages[1].tool_calls[0]
    with pytest.raises(Refusal, match="must be an object"):
        fork(crossing(), tmp_path, 2, sets=[("", [])])
    with pytest.raises(Refusal, match="arguments of book must be an object"):
        fork(crossing(), tmp_path, 2, arguments={(1, call.id): "car"})
    with pytest.raises(Refusal, match="only an ADK session"):
        fork(unspool.open(FIXTURES / "chat/gemini.json").timeline(), tmp_path, 1)
    assert not list(tmp_path.iterdir())
    warnings = " ".join(fork(crossing(), tmp_path, 1, sets=[("/temp:x", 1)], model="m").warnings)
    assert all(each in warnings for each in ("temp:", "agent's code", "fare"))
