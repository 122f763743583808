"""Reading sessions, with no SDK."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import unspool
from formats.message_list_forks import as_expected, forker
from support import FIXTURES, run_cli
from unspool.errors import Refusal
from unspool.sources.sqlite import SqliteFile

LOGS = FIXTURES / "openai-agents"


def execute(path, query, *parameters):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query, parameters).fetchall()


def add(path, session, *items):
    for item in items:
        data = json.dumps(item) if type(item) is dict else item
        query = "INSERT INTO agent_messages (session_id, message_data) VALUES (?, ?)"
        execute(path, query, session, data)


def texts(timeline, at="end"):
    return [each.content for each in timeline.at(at).messages]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def plain(tmp_path):
    return shutil.copy(LOGS / "plain.sqlite", tmp_path / "plain.sqlite")


@pytest.fixture
def branches(tmp_path):
    return shutil.copy(LOGS / "branches.sqlite", tmp_path / "branches.sqlite")


@pytest.mark.parametrize("results", ["expected.json", "expected-branches.json"])
def test_the_samples_read_as_the_sdk_reads_them(upstream, results):
    folder = upstream / "openai-agents" / "samples"
    for name, sessions in json.loads((folder / results).read_text()).items():
        log = unspool.open(folder / name)
        assert not log.problems
        for id, expected in sessions.items():
            assert as_expected(log.timelines[id.removesuffix("/main")]) == expected


def test_a_plain_session_has_its_items_and_unknown_usage():
    log = unspool.open(LOGS / "plain.sqlite")
    assert set(log.timelines) == {"bell", "pedals"}
    assert texts(log.timelines["bell"]) == ["Do you sell bells?", "Brass ones.", "Wrap one up."]
    pedals = log.timelines["pedals"]
    assert (pedals.title, pedals.at("end").run.total_tokens) == ("My pedals slip.", None)
    assert [step.number for step in pedals.steps() if step.error] == [7]
    assert pedals.step(11).summary == "handoff to Mechanic"
    assert pedals.step(1).time.endswith("Z")


def test_a_branch_shares_its_start_and_counts_only_its_own_tokens():
    main, branch = unspool.open(LOGS / "branches.sqlite").timelines.values()
    assert (branch.id, branch.origin.thread, branch.origin.step) == ("chain/at-home", "chain", 8)
    assert texts(branch) == [*texts(main, 8), "I will fit it myself.", "You need a chain tool."]
    assert [main.at(step).run.total_tokens for step in (7, 8, 12)] == [None, 220, 440]
    assert branch.at("end").run.total_tokens == 110
    assert main.at("end").run.total_usage["cached_input_tokens"] == 160


def test_items_on_no_branch_are_a_thread_of_their_own(branches):
    add(branches, "chain", user("From a plain session."))
    log = unspool.open(branches)
    assert texts(log.timelines["chain/(no branch)"]) == ["From a plain session."]
    assert log.timelines["chain"].last_step == 12


def test_renamed_tables_are_found_and_their_names_stay_names(plain):
    execute(plain, 'ALTER TABLE agent_messages RENAME TO "a""; DROP TABLE x; {y}"')
    execute(plain, "CREATE TABLE more (id INTEGER PRIMARY KEY, session_id, message_data)")
    execute(plain, "INSERT INTO more VALUES (1, 'bell', ?)", json.dumps(user("Another table.")))
    log = unspool.open(plain)
    assert texts(log.timelines["bell-2"]) == ["Another table."]
    plan = forker(plain.parent, "openai-agents")(log.timelines["bell"])
    assert "DROP" not in plan.written.resume
    assert execute(plan.path, "SELECT count(*) FROM agent_messages") == [(3,)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"role": "us', "not valid JSON"),
        (b'{"role": "\xff"}', "not UTF-8"),
        ("[" * 100_000, "nested deeper"),
        ("7", "an item must be an object"),
        ({"type": "function_call", "call_id": "c"}, "'name' is missing"),
    ],
    ids=["torn", "bytes", "deep", "number", "field"],
)
def test_a_bad_row_costs_one_item_and_is_named(plain, data, cause):
    add(plain, "new", user("before"), data, user("after"))
    log = unspool.open(plain)
    (problem,) = log.problems
    assert problem.file == str(plain)
    assert "row 18 of agent_messages" in problem.message and cause in problem.message
    assert texts(log.timelines["new"]) == ["before", "after"]
    assert log.timelines["new"].at("end").trust != "exact"
    assert log.timelines["bell"].at("end").trust == "exact"


def test_hosted_and_unknown_items_are_shown_and_kept_in_forks(plain):
    search = {"type": "web_search_call", "id": "ws_1", "action": {"query": "bells"}}
    items = [{"role": "developer", "content": "Be kind."}, search, {"type": "novel", "n": 2**70}]
    add(plain, "new", *items)
    timeline = unspool.open(plain).timelines["new"]
    assert timeline.at("end").run.system_prompt == "Be kind."
    assert (timeline.step(3).kind, timeline.step(3).record) == ("unknown", items[2])
    found = run_cli("log", plain, "--thread", "new", "--where", "tool:web_search")
    assert "bells" in found.stdout
    fork = forker(plain.parent, "openai-agents")
    rows = execute(fork(timeline).path, "SELECT message_data FROM agent_messages")
    assert [json.loads(data) for (data,) in rows] == items
    with pytest.raises(Refusal, match="web_search_call has no text to edit"):
        fork(timeline, message_texts={1: "x"})
    with pytest.raises(Refusal, match="holds no state to edit"):
        fork(timeline, sets=[("/a", 1)])


def test_encrypted_items_are_opaque(plain):
    add(plain, "secret", {"__enc__": 1, "v": 1, "kid": "k", "payload": "gAAAA"})
    timeline = unspool.open(plain).timelines["secret"]
    assert (texts(timeline), timeline.at(1).trust) == (["[encrypted item]"], "partial")
    with pytest.raises(Refusal, match="encrypted"):
        forker(plain.parent, "openai-agents")(timeline)


def test_a_database_without_the_table_gets_one_line(plain):
    execute(plain, "DROP TABLE agent_messages")
    for flags, cause in ([], "agent_sessions"), (["--format", "openai-agents"], "message_data"):
        result = run_cli("threads", plain, *flags)
        assert result.returncode == 2
        (line,) = result.stderr.splitlines()
        assert plain.name in line and cause in line


def test_rows_deleted_from_the_start_or_changed_in_place_are_followed(plain, follow):
    following = follow(plain)
    bell = following.log.timelines["bell"]
    execute(plain, "DELETE FROM agent_messages WHERE id = 1")
    following.until(lambda: texts(bell) == ["Brass ones.", "Wrap one up."])
    assert (bell.last_step, bell.step(4).summary) == (4, "1 item was deleted from the session")
    execute(plain, "UPDATE agent_messages SET message_data = ? WHERE id = 2", json.dumps(user("x")))
    following.until(lambda: texts(bell) == ["x", "Wrap one up."])
    assert texts(bell, 2) == ["Do you sell bells?", "Brass ones."]


def test_deleting_a_result_opens_its_call_again_even_behind_a_bad_row(plain, follow):
    call = {"type": "function_call", "call_id": "c", "name": "stock", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "none"}
    add(plain, "new", user("a"), "{", call, output)
    following = follow(plain)
    thread = following.log.timelines["new"]
    execute(plain, "DELETE FROM agent_messages WHERE id = (SELECT max(id) FROM agent_messages)")
    following.until(lambda: thread.last_step == 5)
    assert (texts(thread), thread.at(5).run.status) == (["a", ""], "WaitingForTools")
    add(plain, "new", output)
    following.until(lambda: thread.last_step == 6)
    assert thread.at(6).messages[-1].name == "stock"


def test_a_new_row_is_read_without_the_old_ones(plain, follow, monkeypatch):
    following, queries = follow(plain), []
    rows = SqliteFile.rows

    def noting(database, query, *parameters):
        queries.append(query)
        return rows(database, query, *parameters)

    monkeypatch.setattr(SqliteFile, "rows", noting)
    add(plain, "bell", user("And a pump."))
    following.until(lambda: following.log.timelines["bell"].last_step == 4)
    scans = [each for each in queries if "message_data" in each]
    assert scans and all("WHERE id > ?" in each for each in scans)


def test_a_list_of_tools_is_bookkeeping_and_a_compaction_is_marked(plain):
    add(plain, "s", user("Hi"), {"type": "mcp_list_tools", "tools": []}, {"type": "compaction"})
    index = unspool.open(plain).timeline("s").history.index
    assert [each.step for each in index.bookkeeping] == [2]
    assert [each.step for each in index.compactions] == [3]
