import gzip
import json
import random
import sys

import msgpack
import pytest

import unspool
from formats.langgraph.databases import Saver, blamed, everything, execute, ext, fixture_copy, said
from support import canonical, run_cli, write_lines
from unspool.adapter import CERTAIN
from unspool.errors import SourceError, UnspoolError
from unspool.formats.langgraph import FORMAT, blobs
from unspool.sources.open_file import SQLITE_HEADER
from unspool.sources.sample import Sample
from unspool.sources.sqlite import DatabaseLocked, SqliteFile, why_unrecognised


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def messages_of(log):
    return [problem.message for problem in log.problems]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("CREATE TABLE recipes (name)", "no 'checkpoints' table (its tables are recipes)"),
        ("CREATE TABLE checkpoints (name)", "its table 'checkpoints' has no column 'thread_id'"),
        ("CREATE VIEW checkpoints AS SELECT 1", "no 'checkpoints' table (it has no tables)"),
    ],
)
def test_an_unrelated_database_is_named_or_passed_over(path, statement, cause):
    execute(path, statement)
    before = path.read_bytes()
    with pytest.raises(SourceError, match=r"run\.db: "):
        unspool.open(path)
    result = run_cli("threads", path, "--format", "langgraph")
    assert result.returncode == 2
    assert f"{path}: it is an SQLite database, but not LangGraph's" in result.stderr
    assert cause in result.stderr
    fixture_copy(path.parent)
    assert unspool.open(path.parent).problems == []
    assert path.read_bytes() == before


@pytest.mark.parametrize("named", [True, False])
def test_only_a_database_with_the_saver_s_tables_is_claimed(path, named):
    def score(file):
        return FORMAT.detect(Sample(file, named, SQLITE_HEADER))

    execute(path, "CREATE TABLE checkpoints (name)")
    assert (score(path), score(fixture_copy(path.parent))) == (0, CERTAIN)


def test_an_unclaimed_database_is_explained_by_its_tables_or_its_damage(path):
    execute(path, "CREATE TABLE recipes (name)")
    assert "unspool knows (its tables are recipes)" in why_unrecognised(path)
    assert "export its rows as JSON Lines" in why_unrecognised(path)
    path.write_bytes(path.read_bytes()[:100] + b"\xff" * 8092)
    assert why_unrecognised(path).startswith("the database is corrupt")
    path.write_bytes(gzip.compress(fixture_copy(path.parent).read_bytes())[:-100])
    assert "the gzip data ends early" in why_unrecognised(path)


def test_a_lock_has_an_error_class_of_its_own(path):
    saver, file = Saver(path, journal="DELETE").put(0), SqliteFile(path, timeout=0)
    saver.connection.execute("BEGIN EXCLUSIVE")
    with pytest.raises(DatabaseLocked), file.reading():
        file.tables()
    with pytest.raises(DatabaseLocked), file.reading():
        file.row("SELECT * FROM checkpoints")
    saver.connection.execute("COMMIT")
    with pytest.raises(SourceError, match="no such table") as raised, file.reading():
        file.row("SELECT * FROM locked")
    assert not isinstance(raised.value, DatabaseLocked)


def test_a_locked_database(path):
    saver = Saver(path, journal="DELETE").put(0)
    saver.connection.execute("BEGIN EXCLUSIVE")
    result = run_cli("threads", saver.path)
    assert result.returncode == 2
    assert f"{saver.path}: the database is locked by another program" in result.stderr


def test_a_truncated_database_is_reported_also_in_a_folder(path):
    path.write_bytes(fixture_copy(path.parent).read_bytes()[:20_000])
    with pytest.raises(SourceError, match=r"run\.db: the database is corrupt"):
        unspool.open(path)
    [problem] = unspool.open(path.parent).problems
    assert (problem.file, problem.message[:23]) == (str(path), "the database is corrupt")


def test_the_rows_before_a_corrupt_page_still_open(path):
    saver = Saver(path)
    for number in range(40):
        saver.put(number, {"n": number, "padding": "x" * 900})
    data = bytearray(saver.done().read_bytes())
    page = data.index(b"c00030c00029") // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    path.write_bytes(data)
    log = unspool.open(path)
    assert log.timeline().at("checkpoint:c00020").value("/n") == 20
    assert messages_of(log) == ["the database is corrupt (database disk image is malformed)"]


def test_naming_the_format_for_another_kind_of_file(path):
    write_lines(path, [{"a": 1}] * 50)
    with pytest.raises(SourceError, match="it is not an SQLite database"):
        unspool.open(path, format="langgraph")


def test_a_gzipped_database_under_an_awkward_name(tmp_path):
    plain = fixture_copy(tmp_path).rename(tmp_path / "crème #1?%41.db")
    packed = tmp_path / "run.db.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert unspool.open(packed).timeline("order").at("end").value("/boxes") == 5
    assert unspool.open(plain).timeline("order").at("end").value("/boxes") == 5
    packed.write_bytes(packed.read_bytes()[:-100])
    with pytest.raises(SourceError, match="the gzip data ends early"):
        unspool.open(packed)


def test_a_missing_parent(path):
    log = unspool.open(Saver(path).put(0).put(1, {"n": 1}).put(3, {"n": 3}).done())
    cause = "checkpoint c00003 (row 3 of 'checkpoints'): its parent c00002 is missing"
    assert messages_of(log) == [cause]
    assert (log.timeline().at("end").state, log.timeline().at("end").trust) == ({"n": 3}, "exact")
    assert log.timeline().at("checkpoint:c00001").state == {"n": 1}


def test_a_delta_channel_with_a_missing_parent_is_partial(path):
    saver = (
        Saver(path).put(2, deltas={"messages": 1}).write(2, "talk", messages=[said("ai", "b", "2")])
    )
    frame = unspool.open(saver.put(3, deltas={"messages": 2}).done()).timeline().at("end")
    assert [each.content for each in frame.messages] == ["b"]
    assert (frame.trust, frame.reason) == (
        "partial",
        "writes to the delta channel 'messages' are missing",
    )


@pytest.mark.parametrize("length", [1, 3])
def test_parent_links_that_loop(path, length):
    saver = Saver(path)
    for number in range(length + 1):
        saver.put(number, {"n": number}, parent=number - 1 if number else length - 1)
    log = unspool.open(saver.done())
    assert messages_of(log) == [
        "checkpoint c00000 (row 1 of 'checkpoints'): its parent links lead in a loop"
    ]
    assert [value for _, value in blamed(log.timeline(), "/n")] == list(range(length + 1))


def nested(levels):
    value = 1
    for _ in range(levels):
        value = ext(2, "app", "Box", {"inner": value})
    return msgpack.packb({"channel_values": {"n": value}})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x81\xa1a\xc1", "not valid msgpack"),
        (None, "not valid msgpack"),
        (msgpack.packb({"v": 4}), "'channel_values' is missing"),
        (b"\x81\xa1a" + b"\x91" * 100_000, "nested deeper than the limit"),
        (nested(500), "objects are nested deeper than the limit of 64 levels"),
        (b"\x81\xa1a\xdd\xff\xff\xff\xff", "not valid msgpack"),
        (msgpack.packb({"channel_values": {"n": ext(5, 1)}}), "does not name its class"),
        (msgpack.packb({"channel_values": {"n": ext(6, "<f8")}}), "does not give its type"),
        (msgpack.packb({"channel_values": {(1, 2): 3}}), "a key is not text"),
    ],
    ids=range(9),
)
def test_a_damaged_checkpoint_costs_only_itself(path, data, cause):
    saver = Saver(path).put(0, {"n": 0}).put(1, blob=("msgpack", data)).put(2, {"n": 2})
    log = unspool.open(saver.done())
    [problem] = log.problems
    assert problem.message.startswith("checkpoint c00001 (row 2 of 'checkpoints') is damaged: ")
    assert cause in problem.message
    timeline = log.timeline()
    assert timeline.at(problem.step).trust == "uncertain"
    assert (timeline.at("end").state, timeline.at("end").trust) == ({"n": 2}, "exact")


def test_damaged_metadata_and_a_damaged_write(path):
    Saver(path).put(0).write(0, "knead", blob=("msgpack", b"\xc1"), n=1).put(1, {"n": 1}).done()
    execute(path, "UPDATE checkpoints SET metadata = '{' WHERE checkpoint_id = 'c00001'")
    log = unspool.open(path)
    metadata, write = messages_of(log)
    assert "checkpoint c00001 (row 2 of 'checkpoints'): its metadata is damaged" in metadata
    assert write.startswith("row 1 of 'writes' (channel 'n') is damaged: not valid msgpack")
    assert blamed(log.timeline(), "/n") == [("knead", 1)]


def test_an_encrypted_database_still_says_who_wrote_what(path):
    sealed = ("msgpack+aes", b"\x01\x02")
    saver = Saver(path).put(0, blob=sealed).write(0, "knead", blob=sealed, dough=0)
    log = unspool.open(saver.put(1, blob=sealed).done())
    step = log.timeline().step(2)
    assert (step.actor, step.summary) == ("knead", "/dough = (opaque: encrypted (aes))")
    assert (log.timeline().at("end").trust, log.problems) == ("partial", [])


def test_a_class_that_the_data_names_is_not_imported(path):
    values = {
        "plan": ext(2, "antigravity", "Plan", {"goal": "x"}),
        "folder": ext(1, "pathlib", "PosixPath", ["/", "recipes", "rye"]),
        "array": ext(6, "<f8", [2, 3], "C", b"\0" * 48),
        "future": msgpack.ExtType(99, b"?"),
    }
    timeline = unspool.open(Saver(path).put(0, values).done()).timeline()
    state = timeline.at("end").state
    assert (state["plan"], state["folder"]) == ({"goal": "x"}, "/recipes/rye")
    assert state["array"]["$opaque"] == "numpy array of <f8 with shape [2, 3]"
    assert state["future"]["$opaque"] == "extension 99"
    assert timeline.step(1).summary.startswith('/plan = Plan(goal="x")')
    assert "antigravity" not in sys.modules


@pytest.mark.parametrize(
    ("module", "name", "argument", "shown"),
    [
        ("uuid", "UUID", "0" * 32, "00000000-0000-0000-0000-000000000000"),
        ("uuid", "UUID", 7, 7),
        ("datetime", "date", [2024, 2, 29], "2024-02-29"),
        ("datetime", "date", [2024, 2, 30], [2024, 2, 30]),
        ("datetime", "date", ["2024"], ["2024"]),
        ("datetime", "timedelta", [1, 2, 500_000], 86_402.5),
        ("datetime", "timedelta", [None], [None]),
        ("datetime", "time", {"hour": 6, "tzinfo": None}, "06:00:00"),
        ("datetime", "time", {"day": 6, "tzinfo": None}, {"day": 6, "tzinfo": None}),
        ("datetime", "time", [6], [6]),
        ("pathlib", "PosixPath", ["/", 7], ["/", 7]),
    ],
)
def test_a_standard_type_with_an_odd_argument_shows_it(path, module, name, argument, shown):
    log = unspool.open(Saver(path).put(0, {"v": ext(1, module, name, argument)}).done())
    assert (log.timeline().at("end").state, log.problems) == ({"v": shown}, [])


def test_a_json_object_that_does_not_name_its_class_is_damage(path):
    value = {"lc": 2, "type": "constructor", "id": [7, "Order"], "args": 1}
    body = json.dumps({"channel_values": {"v": value}}).encode()
    [problem] = messages_of(unspool.open(Saver(path).put(0, blob=("json", body)).done()))
    assert problem.endswith("is damaged: an object does not name its class")


def test_the_highest_rowid_does_not_stop_following(path, follow):
    saver = Saver(path).put(0, {"n": 0})
    saver.connection.execute("UPDATE checkpoints SET rowid = ?", [2**63 - 1])
    following = follow(path)
    saver.put(1, {"n": 1})
    following.until(lambda: following.log.timeline().at("end").state == {"n": 1})
    assert following.log.problems == []


def test_the_early_json_encoding(path):
    fields = {"content": "Hi", "type": "human", "id": "1"}
    message = {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "schema", "Human"],
        "kwargs": fields,
    }
    body = json.dumps({"channel_values": {"messages": [message], "branch:to:clerk": None}})
    timeline = unspool.open(Saver(path).put(0, blob=("json", body.encode())).done()).timeline()
    assert timeline.at("end").state == {"messages": [fields]}
    assert timeline.at("end").messages[0].role == "user"
    assert timeline.step("end").record["next"] == ["clerk"]


def test_values_keep_their_exact_types(path):
    deep = []
    for _ in range(300):
        deep = [deep]
    fixed = {"nan": float("nan"), "a/b~c": 2**63 + 1, "deep": deep}
    saver = Saver(path)
    for number, value in enumerate([[1], [True], [1.0], [1.0, 1]]):
        saver.put(number, {"v": value, **fixed})
    timeline = unspool.open(saver.done()).timeline()
    assert canonical([value for _, value in blamed(timeline, "/v/0")]) == canonical([1, True, 1.0])
    assert len(blamed(timeline, "/nan")) == 1
    assert timeline.at("end").value("/a~1b~0c") == 2**63 + 1
    assert timeline.at("end").value("/deep") == deep


def test_the_conversation_follows_its_channel_whatever_is_put_there(path):
    one, two, three = (said("human", text, text) for text in ("one", "two", "three"))
    versions = [
        [one, two],
        [two, three],
        [three, two],
        "text",
        [7, ["ai", "pair"], {"role": "x"}],
        [],
    ]
    saver = Saver(path)
    for number, value in enumerate(versions):
        saver.put(number, {"messages": value})
    log = unspool.open(saver.put(len(versions)).done())
    frames = [log.timeline().at(f"checkpoint:c{number:05}") for number in range(len(versions) + 1)]
    assert [[each.content for each in frame.messages] for frame in frames] == [
        *(["one", "two"], ["two", "three"], ["three", "two"], []),
        *(["7", "pair", '{"role":"x"}'], [], []),
    ]
    assert [each.role for each in frames[4].messages] == ["custom", "assistant", "custom"]
    assert log.problems == []


def test_a_thread_named_like_a_branch_keeps_its_id(path):
    saver = Saver(path).put(0).put(1, {"n": 1}).put(2, {"n": 2}, parent=0)
    log = unspool.open(saver.put(0, {"n": "own"}, thread="t~c00001").done())
    assert log.timeline("t~c00001").at("end").state == {"n": "own"}
    assert log.timeline("t").at("checkpoint:c00001").state == {"n": 1}


def test_mutated_rows_give_a_result_or_an_error(tmp_path):
    chance = random.Random(6)
    columns = [("checkpoints", "checkpoint"), ("checkpoints", "metadata"), ("writes", "value")]
    for _ in range(25):
        path = fixture_copy(tmp_path)
        for table, column in chance.choices(columns, k=6):
            rowid, data = chance.choice(execute(path, f"SELECT rowid, {column} FROM {table}"))
            at = chance.randrange(len(data) + 1)
            data = data[:at] + chance.randbytes(1) + data[at + 1 :]
            execute(path, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", data, rowid)
        try:
            log = unspool.open(path)
        except UnspoolError as error:
            pytest.fail(f"one bad row must not cost the file: {error}")
        assert {"order", "round"} <= set(everything(log))
        assert all("bad record" not in each and "patch" not in each for each in messages_of(log))


def test_a_growing_conversation_is_decoded_once(path, monkeypatch):
    saver, conversation, decoded = Saver(path), [], []
    for number in range(300):
        conversation.append(said("ai", f"reply {number}", str(number)))
        saver.put(number, {"messages": conversation, "notes": ["unchanged"] * 100})
    real = blobs.Decoder._extension
    monkeypatch.setattr(
        blobs.Decoder, "_extension", lambda *given: decoded.append(1) or real(*given)
    )
    timeline = unspool.open(saver.done()).timeline()
    assert len(timeline.at("end").messages) == len(decoded) == 300
    assert sum(len(step.record.get("ops", ())) for step in timeline.steps()) == 302


@pytest.mark.parametrize("other_key", ["text", 7])
def test_a_large_object_is_right_when_only_its_changed_parts_are_decoded(path, other_key):
    chance, saver, table, expected = random.Random(1), Saver(path), {}, []
    for number in range(60):
        shelf = table.setdefault(f"shelf {chance.randrange(4)}", {other_key: "x" * 600})
        shelf.setdefault(f"row {chance.randrange(3)}", []).append(number)
        shelf.pop(f"row {chance.randrange(9)}", None)
        saver.put(number, {"table": table})
        expected.append(canonical(json.loads(json.dumps(table))))
    timeline = unspool.open(saver.done()).timeline()
    frames = (timeline.at(f"checkpoint:c{number:05}") for number in range(60))
    assert [canonical(frame.value("/table")) for frame in frames] == expected


@pytest.mark.parametrize("secret", ["hunter2", 4711, {"pin": 4711}, b"hunter2"])
def test_a_secret_of_any_type_is_masked(path, secret):
    values = {"key": ext(0, "pydantic.types", "Secret", secret)}
    timeline = unspool.open(Saver(path).put(0, values).done()).timeline()
    assert timeline.at("end").state == {"key": "**********"}


def test_branches_of_a_delta_channel_may_use_the_same_message_id(path):
    saver = Saver(path)
    # Each row: a checkpoint, its parent, and the text and id of the message written from it.
    rows = [(0, None, "a", "x"), (1, 0, "b", "y"), (2, 1, "c", "z"), (3, 2, "d", "x")]
    rows += [(4, 3, "e", "w"), (5, 4, "", ""), (6, 1, "f", "z"), (7, 6, "", "")]
    for number, parent, text, identity in rows:
        saver.put(number, parent=parent, deltas={"messages": number or None})
        if text:
            saver.write(number, "talk", messages=[said("human", text, identity)])
    timelines = unspool.open(saver.done()).timelines.values()
    texts = ["".join(message.content for message in each.at("end").messages) for each in timelines]
    assert texts == ["abf", "dbce"]
