"""What earlier releases published or stored keeps working. Add to these; never change them."""

import inspect
import json
import shutil
import sys

import click
import pytest

import unspool
from support import ROOT, json_rows, run_cli
from unspool import adapter
from unspool.replay.step import find_again
from unspool.storage import preferences
from unspool.storage.folders import data_folder, key_of
from unspool.storage.pins import Pins
from unspool_tui.cli import unspool as command_line

STORED = ROOT / "fixtures" / "stored" / "v1"
SOURCE = "--thread --format --json"
EDITS = "--set --edits --message --edit-message --system-prompt --model --dry-run"
AGENT = "--out --mask --upstream --via --watch --break --await-debugger"
FLAGS = {
    "open": "--at --thread --format -f --follow --break",
    "demo": "--live --list --path --thread --json",
    "run": AGENT,
    "rerun": f"{AGENT} --thread --at --result --answer --arguments --call --live --system-prompt "
    "--model --times --yes",
    "replay": "--ignore --no-edits --yes --via",
    "request": f"{SOURCE} --at",
    "files": f"{SOURCE} --at --from --patch",
    "profile": f"{SOURCE} --by --children",
    "export": f"{SOURCE} --to --from --until --out --blame --why --mask --no-mask --all",
    "cache": "--clear --json",
    "listen": "--out --port --json",
    "threads": f"{SOURCE} --where --sort",
    "log": f"{SOURCE} --where -f --follow --all",
    "state": f"{SOURCE} --at",
    "messages": f"{SOURCE} --at",
    "status": f"{SOURCE} --at",
    "diff": f"{SOURCE} --from --to",
    "blame": SOURCE,
    "why": f"{SOURCE} --at --argument --result --text --call",
    "bisect": SOURCE,
    "compare": f"{SOURCE} --other-thread --other-format --only --ignore",
    "check": f"{SOURCE} --fail-on --never --expect",
    "fork": f"{SOURCE} {EDITS} --at --before --to --out --id --pending --side-chat --selection "
    "--selection-part --working-directory --exec --result --arguments --call --ask --yes",
    "restore": f"{SOURCE} {EDITS} --at --yes --undo",
    "record": f"{SOURCE} --out --once",
}
# Each public callable, with its arguments; those after * are by name only.
CALLS = {
    "open": "path more_paths * format",
    "create_chat": "log params",
    "to_provider": "messages provider",
    "tool": "function",
    "blame": "timeline pointer",
    "why": "timeline pointer at * argument result text call",
    "search": "timeline query",
    "compare": "first second * only ignore",
    "fork": "timeline at * set edits message edit_message result arguments call system_prompt "
    "model before pending to out id",
    "Log.timeline": "thread_id",
    "Log.close": "",
    "Timeline.at": "at",
    "Timeline.step": "at",
    "Timeline.steps": "",
    "Step.to_json": "",
    "Frame.value": "pointer",
    "Frame.thread": "",
    "Frame.checkpoint": "id",
    "Thread": "id * resource_id parent_thread_id messages state patches metadata",
    "Thread.with_initial_state": "id state",
    "Thread.with_resource_id": "resource_id",
    "Thread.with_parent_thread_id": "parent_thread_id",
    "Thread.with_message": "message",
    "Thread.with_messages": "messages",
    "Thread.with_patch": "patch",
    "Thread.with_patches": "patches",
    "Thread.rebuild_state": "",
    "Thread.replay_to": "index",
    "Thread.snapshot": "",
    "Thread.needs_snapshot": "threshold",
    "Thread.message_count": "",
    "Thread.patch_count": "",
    "TrackedPatch": "ops * id timestamp source description",
    "Message": "role content tool_calls tool_call_id * id name is_error thinking dialect native",
    "ToolCall": "id name arguments",
    "RunState.create": "record events",
    "RunState.apply": "event",
    "Checkpoint.new": "id system_prompt provider model_id messages",
    "Checkpoint.restore_messages": "registry",
    "Checkpoint.with_state": "state",
    "Checkpoint.with_turn_count": "turn_count",
    "Checkpoint.with_usage": "usage",
    "Checkpoint.with_cost": "cost",
    "Checkpoint.with_metadata": "key value",
    "CustomMessage": "type_name data",
    "CustomMessageRegistry.register": "type_name decoder",
    "CreateChatParams": "channel chat initial_message source working_directories",
    "ChatSource.fork": "chat turn_id",
    "ChatSource.side_chat": "chat turn_id text response_part_id",
    "Recorder": "path thread state * owner system_prompt provider model mask wait_for_debugger",
    "Recorder.resume": "path thread * mask wait_for_debugger",
    "Recorder.message": "role content * tool_calls tool_call_id is_error usage cost source",
    "Recorder.tool_call": "name arguments * id",
    "Recorder.tool_result": "id content * is_error",
    "Recorder.state": "state * source tool_call_id",
    "Recorder.patch": "ops * source tool_call_id",
    "Recorder.usage": "input_tokens output_tokens * cost model",
    "Recorder.event": "name * status error",
    "Recorder.checkpoint": "id",
    "Recorder.sub_agent": "thread state",
    "Recorder.sync": "",
    "Recorder.close": "",
}
WITH_JSON = "Thread TrackedPatch Message ToolCall Checkpoint CreateChatParams ChatSource"


def test_the_public_names():
    pinned = {name.partition(".")[0] for name in CALLS} | {"UnspoolError", "__version__"}
    assert set(unspool.__all__) == pinned
    for name in WITH_JSON.split():
        assert {"to_json", "from_json"} <= set(dir(getattr(unspool, name)))


@pytest.mark.parametrize("name", CALLS)
def test_the_arguments_of_each_public_call(name):
    owner, _, member = name.partition(".")
    function = getattr(getattr(unspool, owner), member) if member else getattr(unspool, owner)
    have = [each for each in inspect.signature(function).parameters if each != "self"]
    in_order, _, by_name = (part.split() for part in CALLS[name].partition("*"))
    assert have[: len(in_order)] == in_order
    assert set(by_name) <= set(have)


ADAPTER = {
    "": "CERTAIN LIKELY Access BadRecord Refusal kinds lenient optional required Message ToolCall",
    "Format": "detect fold describe reader access recognises may_change_state redact usual_folders "
    "version hint_types",
    "Sample": "path head records objects complete",
    "Description": "summary time actor tools call_id content seconds",
    "Request": "body system_prompt messages tools parameters seconds retries",
    "Doc": "messages message_count add_message replace_message splice_messages set_messages "
    "append_text run update_run mark_checkpoint mark_rewind mark_failed mark_request set_trust",
    "chat": "add put count_usage open_calls open_call close_call set_status end_turn describe "
    "describe_unknown read_messages",
    "Reader": "record version request caught_up save resume",
    "Context": "open_thread threads stem free_id part keep report",
    "ThreadView": "id format file last record hint",
    "ThreadWriter": "append start insert amend truncate branch title parent owner metadata head",
    "Forks": "write_fork fork_refusal",
    "Restores": "restore",
    "Lists": "listing",
    "Listing": "id title parent",
    "Draft": "id state messages run source",
    "Written": "data id resume state messages losses",
    "Restoration": "path data append state messages",
}


def test_the_adapter():
    assert set(adapter.__all__) == {*ADAPTER[""].split(), *ADAPTER} - {""}
    for name, members in ADAPTER.items():
        holder = getattr(adapter, name) if name else adapter
        have = {*dir(holder), *getattr(holder, "__annotations__", ())}
        assert set(members.split()) <= have, name


def test_the_public_attributes():
    log = unspool.open(STORED / "log.jsonl")
    timeline = log.timeline()
    for value, names in (
        (log, "timelines problems"),
        (timeline, "id format file title owner parent origin last_step"),
        (timeline.step(1), "number kind time actor summary error inferred file line record"),
        (timeline.at(1), "step state messages run trust reason"),
        (timeline.at(1).run, "run_id session_id status provider model metadata iteration"),
        (timeline.at(1).run, "total_usage last_finish last_error event_count created_at"),
        (timeline.at(1).run, "updated_at prompt_tokens cost system_prompt"),
    ):
        assert set(names.split()) <= set(dir(value))


def test_the_commands_and_their_flags():
    context = click.Context(command_line)
    have = {}
    for name in command_line.list_commands(context):
        options = command_line.get_command(context, name).params
        have[name] = {
            flag for each in options if isinstance(each, click.Option) for flag in each.opts
        }
    assert have == {name: {"--debug", *flags.split()} for name, flags in FLAGS.items()}


@pytest.fixture
def stored(tmp_path):
    """Puts a frozen file where the release that wrote it would have."""

    def place(name, path):
        text = (STORED / name).read_text(encoding="utf-8")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace("@LOGS@", str(tmp_path)).replace("@DATA@", str(data_folder())))
        return path

    return place


def test_a_version_1_log():
    log = unspool.open(STORED / "log.jsonl")
    timeline = log.timeline()
    assert (log.problems, timeline.last_step, log.timeline("trains").parent) == ([], 14, "trip")
    assert timeline.at(10).state == {
        "stays": [{"hotel": "Ribeira", "nights": 3}],
        "favourite": {"hotel": "Ribeira"},
        "left": 540,
    }
    end = timeline.at("end")
    assert (len(end.messages), end.run.status, end.run.prompt_tokens) == (4, "Completed", 680)


def test_version_1_forks_are_found_and_open_whole(stored, tmp_path):
    log = stored("log.jsonl", tmp_path / "log.jsonl")
    fork = stored("fork.jsonl", data_folder() / "forks" / "fork-8.jsonl")
    stored("fork-list.json", data_folder() / "fork-lists" / f"{key_of(tmp_path)}.json")
    stored("fork-source.json", data_folder() / "fork-lists" / f"source-of-{key_of(fork)}.json")
    opened = unspool.open(log)
    end = opened.timeline("fork-8").at("end")
    assert (opened.problems, end.timeline.origin.step, end.value("/budget")) == ([], 8, 600)
    assert (end.messages[0].content, end.messages[-1].content) == ("Plan two days", "Try a bus")
    assert json_rows(run_cli("compare", fork, "--json"))[0]["diverged_at"] == 9
    assert key_of("/logs/run.jsonl", "trip") == "af3b5bd509a53c8afbc9"


def test_a_version_1_fork_from_another_format():
    end = unspool.open(STORED / "converted-fork.jsonl").timeline().at("end")
    said = [[message.role, message.content] for message in end.messages]
    expected = json.loads((STORED / "converted-fork.expected.json").read_text())
    assert {"steps": end.step, "state": end.state, "messages": said} == expected


def test_version_1_marks_and_preferences(stored, tmp_path):
    log = stored("log.jsonl", tmp_path / "log.jsonl")
    stored("marks.json", data_folder() / "marks" / f"{key_of(log, 'trip')}.json")
    stored("preferences.json", data_folder() / "preferences.json")
    notes = Pins(str(log), "trip")
    notes.load()
    [(step, fingerprint, note)] = notes.marks
    history = unspool.open(log).timeline().history
    assert (find_again(history, step, fingerprint), note) == (5, "the budget drops")
    assert (notes.breakpoints, notes.watches) == (
        [("/budget < 600", True), ("error", False)],
        ["/budget"],
    )
    assert (preferences.prefers_light(), preferences.recent_paths()) == (True, [log])


def test_a_version_1_backup(stored, tmp_path):
    log = shutil.copy(STORED / "restored-log.jsonl", tmp_path / "log.jsonl")
    listing = stored("backups.json", data_folder() / "backups" / key_of(tmp_path) / "backups.json")
    stored("log.jsonl", listing.with_name(json.loads(listing.read_text())["backups"][0]["file"]))
    assert unspool.open(log).timeline().step("end").kind == "restore"
    assert run_cli("restore", log, "--undo", "--yes").returncode == 0
    assert log.read_bytes() == (STORED / "log.jsonl").read_bytes()


def test_a_version_1_backup_that_was_undone(stored, tmp_path):
    log = shutil.copy(STORED / "log.jsonl", tmp_path / "log.jsonl")
    stored("backups-undone.json", data_folder() / "backups" / key_of(tmp_path) / "backups.json")
    assert "no restore to undo" in run_cli("restore", log, "--undo", "--yes").stderr


def test_marks_from_a_later_version_are_left_alone(tmp_path):
    notes = Pins(str(tmp_path / "log.jsonl"), "t")
    notes.path.parent.mkdir(parents=True)
    notes.path.write_text('{"version": 2}')
    with pytest.raises(unspool.UnspoolError, match="needs a newer unspool"), notes.editing():
        notes.watches.append("/a")
    assert notes.path.read_text() == '{"version": 2}'


def test_a_frozen_recording_still_replays_and_takes_an_edit(tmp_path):
    agent = ("--", sys.executable, "-m", "unspool_demos.refund")
    replayed = run_cli("replay", STORED / "recording.jsonl", *agent)
    assert (replayed.returncode, "4 replayed" in replayed.stderr) == (0, True)
    edit = ("--at", 6, "--answer", "No.", "--out", tmp_path / "again.jsonl")
    assert run_cli("rerun", STORED / "recording.jsonl", *edit, *agent).stdout == "No.\n"
