import json
import random

import pytest

import unspool
from formats.swink.swink_files import (
    BEGIN,
    commit,
    conversation,
    custom,
    entry,
    kinds_of,
    meta,
    reply,
    said,
    state_line,
    user,
)
from support import (
    FIXTURES,
    append_lines,
    as_lines,
    json_rows,
    replace_by_rename,
    run_cli,
    write_lines,
)
from unspool.formats.swink.files import RawRecord


@pytest.fixture
def path(tmp_path):
    return tmp_path / "crates.jsonl"


def opened(path, *records):
    return unspool.open(write_lines(path, records))


def test_the_file_name_is_the_id_and_the_last_commit_the_meta(path):
    timeline = opened(path, meta(), BEGIN, user("a"), commit(2, title="Renamed")).timeline()
    assert (timeline.id, timeline.title, timeline.metadata["sequence"]) == ("crates", "Renamed", 2)
    assert json_rows(run_cli("threads", "-", "--json", input=path.read_text()))[0]["id"] == "s"


def test_a_session_with_only_its_meta_opens(path):
    timeline = opened(path, meta()).timeline()
    assert (timeline.format, timeline.last_step) == ("swink", 0)


def test_batches_that_are_never_committed_are_shown_but_do_not_count(path):
    lost = [BEGIN, user("lost"), state_line({"n": 1})]
    log = opened(
        path, meta(), *lost, BEGIN, user("kept"), commit(2), user("bare"), BEGIN, user("open")
    )
    timeline = log.timeline()
    end = timeline.at("end")
    assert (said(end), end.state, end.trust) == (["kept", "bare"], {}, "exact")
    assert timeline.step(1).summary == "never committed: lost"
    assert [(each.line, each.severity) for each in log.problems] == [(2, "warning"), (9, "warning")]


def test_the_first_state_wins_and_earlier_frames_do_not_know_it(path):
    log = opened(path, meta(), user("a"), state_line({"n": 1}), state_line({"n": 2}))
    timeline = log.timeline()
    assert [timeline.at(step).trust for step in (1, 2)] == ["partial", "exact"]
    assert timeline.at("end").state == {"n": 1}
    assert "the one on line 3 wins" in log.problems[0].message


def test_only_message_entries_and_custom_lines_join_the_conversation(path):
    records = [
        {"entry_type": "message", "data": user("a")},
        entry("custom", type_name="rating", data=5),
        {"_custom": True, **custom("banner", "b")},
        entry("compaction", dropped_count=1, tokens_before=9, tokens_after=3),
        entry("bookmark", name="x"),
    ]
    timeline = opened(path, meta(), *records).timeline()
    assert said(timeline.at("end")) == ["a", "b"]
    assert kinds_of(timeline) == ["message", "note", "message", "event", "unknown"]


def test_entries_after_a_rewrite_are_placed_by_their_time(path):
    change = entry("model_change", 2, to={"provider": "other", "model_id": "small"})
    timeline = opened(path, meta(), user("a"), reply("b", at=1), user("c", 3), change).timeline()
    assert [timeline.at(step).run.model for step in (2, 3)] == ["acme-large", "small"]
    assert timeline.step(3).line == 5 and timeline.step(3).inferred


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n").rstrip().encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n".join(
            json.dumps(json.loads(x), indent=2) for x in text.splitlines()
        ).encode(),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()]).encode(),
    ],
)
def test_files_as_people_save_them(path, saved_as):
    clean = FIXTURES / "swink" / "frost.jsonl"
    path.write_bytes(saved_as(clean.read_text(encoding="utf-8")))
    ours, theirs = unspool.open(path).timeline(), unspool.open(clean).timeline()
    assert [step.summary for step in ours.steps()] == [step.summary for step in theirs.steps()]
    assert ours.at("end").messages == theirs.at("end").messages


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"role":"user","cont', "not valid JSON"),
        (b'{"role":"user","content":"\xff"}', "not UTF-8"),
        (b'{"_state":true,"data":{"n"', "fails to load this session with its state"),
        (b'{"role":"user","content":null}', "'content' must be an array"),
        (b'{"entry_type":"model_change","data":{}}', "'to' is missing"),
        (b"[1]", "a line must be an object"),
    ],
)
def test_a_bad_line_is_an_error_step_and_the_rest_opens(path, line, cause):
    path.write_bytes(as_lines([meta(), user("a")]).encode() + line + b"\n")
    append_lines(path, [user("b")])
    log = unspool.open(path)
    (problem,) = log.problems
    assert (problem.line, problem.severity) == (3, "error") and cause in problem.message
    end = log.timeline().at("end")
    assert (said(end), end.trust, log.timeline().at(1).trust) == (["a", "b"], "uncertain", "exact")


def test_a_whole_record_on_a_damaged_line_is_shown(path):
    path.write_text(as_lines([meta()]) + '{"role":"us' + as_lines([user("glued")]))
    timeline = unspool.open(path).timeline()
    assert timeline.step("end").summary == "on a damaged line: glued"


def test_a_torn_last_line_casts_no_doubt(path):
    path.write_text(as_lines([meta(), user("a")]) + '{"role":"assi')
    log = unspool.open(path)
    assert (log.timeline().at("end").trust, [each.line for each in log.problems]) == ("exact", [3])


def test_the_tail_of_a_session_opens_as_partial(path):
    log = opened(path, user("a"), reply("b"))
    end = log.timeline().at("end")
    assert (said(end), end.trust) == (["a", "b"], "partial")
    assert "swink refuses the whole file" in log.problems[0].message


def test_another_version_is_refused_by_name(path):
    outcome = run_cli("log", write_lines(path, [meta(version=2), user("a")]))
    assert outcome.returncode == 2
    assert "crates.jsonl" in outcome.stderr and "session version 2" in outcome.stderr


def test_following_appends_and_the_changed_first_line(path, follow):
    following = follow(write_lines(path, [meta(), user("a")]))
    timeline = following.log.timeline()
    append_lines(path, [BEGIN, reply("b"), entry("label", text="x", message_index=1)])
    following.until(lambda: timeline.last_step == 3)
    assert said(timeline.at("end")) == ["a"]
    append_lines(path, [commit(2)])
    with path.open("r+") as file:
        file.write(json.dumps(meta(2)))
    following.until(lambda: said(timeline.at("end")) == ["a", "b"])
    assert (kinds_of(timeline), following.log.problems) == (["message", "message", "note"], [])


def test_following_rewrites_keeps_every_state_and_repeats_nothing(path, follow):
    label, whole = entry("label", text="x", message_index=0), conversation(3)
    following = follow(write_lines(path, [meta(), *whole[:3], label, state_line({"n": 1})]))
    timeline = following.log.timeline()

    def rewrite(messages, *state):
        replace_by_rename(path, as_lines([meta(), *messages, label, *map(state_line, state)]))
        following.until(lambda: timeline.at("end").state == (state[0] if state else {}))

    rewrite(whole[:5], {"n": 2})
    rewrite([whole[0], *whole[3:]], {"n": 3})
    rewrite([whole[0], *whole[3:]])
    saves = [step.number for step in timeline.steps() if step.kind == "snapshot"]
    assert [timeline.at(step).state for step in saves] == [{"n": 1}, {"n": 2}, {"n": 3}, {}]
    assert [kinds_of(timeline).count(kind) for kind in ("call", "note", "event")] == [3, 1, 1]
    assert timeline.at("end").messages == unspool.open(path).timeline().at("end").messages


@pytest.mark.parametrize("records", [[meta(), user("Something else.")], [{"new": 1}]])
def test_a_session_overwritten_by_another_starts_a_new_run(path, follow, records):
    following = follow(write_lines(path, [meta(), user("a"), state_line({"n": 1})]))
    old = following.log.timeline()
    replace_by_rename(path, as_lines(records))
    following.until(lambda: old.retired)
    new = following.log.timeline()
    assert (old.at("end").state, new.at("end").state, new.last_step) == ({"n": 1}, {}, 1)
    assert new.step(0).summary.startswith("a new run")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([meta(folder="/x")], "swink"),
        ([meta(folder="/x") | {"sequence": None}, user("a")], "swink"),
        ([meta(folder="/x") | {"sequence": None}, {"role": "user", "content": "a"}], "jsonl"),
    ],
)
def test_a_meta_may_have_keys_of_a_later_release(path, records, expected):
    assert opened(path, *records).timeline().format == expected


def test_only_the_phase_begin_opens_a_batch(path):
    timeline = opened(path, meta(), BEGIN | {"phase": "pause"}, user("a")).timeline()
    assert (said(timeline.at("end")), kinds_of(timeline)) == (["a"], ["unknown", "message"])


def test_a_message_with_several_faults_is_one_problem(path):
    (problem,) = opened(path, meta(), reply("a", usage=None, stop_reason="odd")).problems
    assert (problem.line, problem.severity) == (2, "error")
    assert "'usage'" in problem.message and "'stop_reason'" in problem.message


def test_an_append_parses_only_the_first_line_and_the_new_ones(path, follow, monkeypatch):
    following = follow(write_lines(path, [meta(), *conversation(5)]))
    timeline = following.log.timeline()
    parsed, parse = set(), RawRecord.parse
    monkeypatch.setattr(RawRecord, "parse", lambda piece: parsed.add(piece.line) or parse(piece))
    append_lines(path, [BEGIN, user("more"), commit(2)])
    with path.open("r+") as file:
        file.write(json.dumps(meta(2)))
    following.until(lambda: timeline.metadata["sequence"] == 2)
    assert parsed == {1, 13, 14, 15}
    assert (timeline.step("end").summary, timeline.step("end").line) == ("more", 14)


def test_a_change_before_the_end_is_not_taken_for_an_append(path, follow):
    following = follow(write_lines(path, [meta(), user("a"), reply("b"), state_line({"n": 1})]))
    timeline = following.log.timeline()
    longer = [meta(), user("a"), reply("b"), state_line({"n": 2}), user("c")]
    replace_by_rename(path, as_lines(longer))
    following.until(lambda: said(timeline.at("end")) == ["a", "b", "c"])
    assert timeline.at("end").state == {"n": 2}


@pytest.mark.parametrize("seed", range(3))
def test_appends_torn_anywhere_give_what_opening_gives(path, follow, seed):
    chance = random.Random(seed)
    label = entry("label", text="x", message_index=0)
    lines = [BEGIN, commit(2), label, state_line({"n": 1}), [0], {"_custom": True, "type": "t"}]
    records = [chance.choice([*lines, user(f"u{n}"), reply(f"r{n}")]) for n in range(25)]
    rest = as_lines([*records, commit(3), user("last")]).encode()
    following = follow(write_lines(path, [meta(), user("first")]))

    def seen(log):
        steps = [(each.kind, each.summary, each.line) for each in log.timeline().steps()]
        end = log.timeline().at("end")
        return steps, end.messages, end.state, end.trust, log.problems

    while rest:
        size = chance.choice([rest.index(b"\n") + 1, chance.randrange(1, 600)])
        with path.open("ab") as file:
            file.write(rest[:size])
        rest, expected = rest[size:], seen(unspool.open(path))
        following.until(lambda expected=expected: seen(following.log) == expected)
    assert said(following.log.timeline().at("end"))[-1] == "last"
