import json
import shutil
import stat
import sys

import pytest

import unspool
from support import FIXTURES, call, header, json_rows, put, run_cli, say, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.formats import FORMAT_NAMES
from unspool.formats.unspool_log import copies


@pytest.fixture
def trip(tmp_path):
    (tmp_path / "runs").mkdir()
    return shutil.copy(FIXTURES / "unspool" / "trip.jsonl", tmp_path / "runs" / "trip.jsonl")


def forked(source, *flags):
    result = run_cli("fork", source, "--json", *flags)
    assert result.returncode == 0, result.stderr
    [made] = json_rows(result)
    return made, unspool.open(made["path"]).timeline(), result.stderr


def test_a_fork_stands_alone_with_its_edits_and_origin(trip, tmp_path):
    before, edits = trip.read_bytes(), tmp_path / "edits.json"
    edits.write_text(json.dumps([{"op": "remove", "path": "/stays/0/nights"}]))
    made, fork, _ = forked(
        trip,
        *("--at", "checkpoint:after-hotel", "--out", tmp_path / "fork.jsonl", "--edits", edits),
        *("--set", "/budget=600.0", "--set", '/a=b="c=d"', "--edit-message", "0=Plan two days"),
        *("--message", "Go on", "--model", "planner-2", "--system-prompt", "Be brief."),
    )
    assert trip.read_bytes() == before
    trip.unlink()
    end = fork.at("end")
    assert made["origin"] == {"thread": "trip", "step": 6, "kind": "fork"}
    assert (
        json.dumps(end.state) == '{"budget": 600.0, "stays": [{"hotel": "Ribeira"}], "a=b": "c=d"}'
    )
    assert [message.content for message in end.messages] == [
        "Plan two days",
        "",
        "120 a night",
        "Go on",
    ]
    assert (end.run.model, end.run.system_prompt) == ("planner-2", "Be brief.")
    assert fork.at(6).value("/budget") == 540
    assert stat.S_IMODE((tmp_path / "fork.jsonl").stat().st_mode) == 0o600


def test_a_fork_in_the_data_folder_is_listed_under_its_origin(trip):
    made, _, _ = forked(trip, "--at", "5", "--before")
    again, _, _ = forked(trip.parent, "--thread", made["id"], "--at", "2")
    assert [path.name for path in trip.parent.iterdir()] == ["trip.jsonl"]
    for opened in (trip, trip.parent):
        origins = {
            row["id"]: row["origin"] for row in json_rows(run_cli("threads", opened, "--json"))
        }
        assert origins[made["id"]] == {"thread": "trip", "step": 4, "kind": "fork"}
        assert origins[again["id"]]["thread"] == made["id"]
    assert unspool.open(trip).timeline().id == "trip"


def test_a_fork_s_origin_is_its_default_other_side(trip, tmp_path):
    made, _, _ = forked(trip, "--at", "6", "--set", "/budget=1", "--out", tmp_path / "f.jsonl")
    [row] = json_rows(run_cli("compare", made["path"], "--json"))
    assert (row["diverged_at"], row["threads"]) == (7, [made["id"], "trip"])


def test_a_fork_notices_when_its_origin_s_history_has_changed(trip):
    forked(trip, "--at", "1")
    write_lines(trip, [header("trip"), say("user", "something else")])
    assert ["no longer the one" in each.message for each in unspool.open(trip).problems] == [True]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--at", "99"], "the steps are 0 to 14"),
        (["--set", "/no/such=1"], "there is no object or array at /no"),
        (["--set", "/budget=lots"], "a string needs its quotes"),
        (["--edit-message", "9=x"], "there is no message 9"),
        (["--to", "behest"], "can be forked to unspool"),
        (["--exec", "agent"], "needs {}"),
        (["--selection", "x"], "only a side chat"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(trip, tmp_path, flags, why):
    result = run_cli("fork", trip, "--out", tmp_path / "f.jsonl", *flags)
    assert (result.returncode, why in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "f.jsonl").exists()


def test_a_fork_never_overwrites(trip, tmp_path):
    plan = plan_fork(unspool.open(trip).timeline(), ForkRequest(out=tmp_path / "f.jsonl"))
    (tmp_path / "f.jsonl").write_text("mine")
    with pytest.raises(unspool.UnspoolError, match="already exists"):
        plan.save()
    assert run_cli("fork", trip, "--out", trip).returncode == 2
    assert (tmp_path / "f.jsonl").read_text() == "mine"


def test_a_fork_that_would_not_read_back_is_not_written(trip, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "_edit_lines", lambda draft: ())
    request = ForkRequest(edits=Edits(sets=[("/budget", 1)]), out=tmp_path / "f.jsonl")
    with pytest.raises(unspool.UnspoolError, match="the state differs at '/budget'"):
        plan_fork(unspool.open(trip).timeline(), request).save()
    assert not (tmp_path / "f.jsonl").exists()


@pytest.mark.parametrize(
    ("choice", "step", "answered"),
    [("keep", 3, ["c1"]), ("move", 5, ["c1", "c2"]), ("stand-in", 3, ["c1", "c2"])],
)
def test_a_cut_that_leaves_a_call_unanswered(tmp_path, choice, step, answered):
    both = say("assistant", "", tool_calls=[{"id": name, "name": "f"} for name in ("c1", "c2")])
    results = [say("tool", "ok", tool_call_id=name) for name in ("c1", "c2")]
    lines = [header(), say("user", "go"), both, results[0], put("/a", 1), results[1]]
    source = write_lines(tmp_path / "t.jsonl", lines)
    made, fork, warnings = forked(source, "--at", "3", "--message", "And?", "--pending", choice)
    messages = fork.at("end").messages
    assert (made["origin"]["step"], "c2 (f) unanswered" in warnings) == (step, True)
    assert [each.tool_call_id for each in messages[2:-1]] == answered
    assert ("stand-in" in messages[-2].content) == (choice == "stand-in")


def test_a_cut_moves_back_when_the_result_never_comes(tmp_path):
    source = write_lines(tmp_path / "t.jsonl", [header(), say("user", "go"), call("c1", "f")])
    assert forked(source, "--pending", "move")[0]["origin"]["step"] == 1


def test_exec_passes_the_path_as_one_argument_with_no_shell(trip, tmp_path):
    out = tmp_path / "a b; $(x).jsonl"
    command = f"{sys.executable} -c 'import sys; print(sys.argv[1:])' {{}}"
    result = run_cli("fork", trip, "--out", out, "--exec", command)
    assert result.stdout.splitlines()[-1] == repr([str(out)])
    assert f"unspool '{out}'" in result.stdout


@pytest.mark.parametrize("target", ["unspool", "tirea", "swink"])
def test_ids_from_a_log_never_choose_where_a_file_goes(tmp_path, private_home, target):
    source = write_lines(tmp_path / "t.jsonl", [header("../../../escape"), say("user", "hi")])
    made, _, _ = forked(source, "--to", target)
    assert made["path"].startswith(str(private_home / "data" / "unspool" / "forks" / "fork-1-"))


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_every_format_forks_to_an_unspool_log_and_has_side_chats(name, tmp_path):
    log = unspool.open(shutil.copytree(FIXTURES / name, tmp_path / name))
    source = max(log.timelines.values(), key=lambda each: len(each.at("end").messages))
    end = source.at("end")
    for side_chat in (False, True):
        request = ForkRequest(edits=Edits(new_messages=["And?"]), side_chat=side_chat)
        fork = unspool.open(plan_fork(source, request, log.timelines.values()).save()).timeline()
        history = [*fork.context, *fork.at("end").messages]
        assert history == [*source.context, *end.messages, unspool.Message("user", "And?")]
        assert fork.last_step == (1 if side_chat else source.last_step + 1)


def test_a_repeated_header_without_a_type_is_a_snapshot_that_a_fork_keeps(tmp_path):
    again = {"unspool": 1, "id": "t", "state": {"b": 2}}
    timeline = unspool.open(write_lines(tmp_path / "t.jsonl", [header(), again])).timeline()
    fork = unspool.open(plan_fork(timeline, ForkRequest()).save()).timeline()
    assert (timeline.at(1).state, fork.at(1).state) == ({"b": 2}, {"b": 2})
