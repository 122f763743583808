"""Time, tokens and estimated cost: the figures, the prices and `unspool profile`."""

import json
import random
from datetime import UTC, datetime

import genai_prices
import pytest

from spending import MODEL, at, prompt, reply, result, session, write_prices
from support import FIXTURES, append_lines, header, json_rows, run_cli, say, write_lines
from unspool.analysis.profile import Profile
from unspool.replay.spending import estimated_cost, model_calls
from unspool.slices import finish
from unspool.storage.prices import Prices
from unspool.workspace.log import open_log


def measured(path, thread=None):
    profile = Profile(open_log(path).timeline(thread), Prices())
    finish(profile.update())
    return profile


def log_of(tmp_path, *lines):
    return write_lines(tmp_path / "run.jsonl", [header(), *lines])


@pytest.mark.parametrize(
    "model",
    ["claude-sonnet-4-5", "claude-opus-4-1", "gpt-4o", "gpt-5", "o3", "gemini-2.5-pro"],
)
def test_estimates_equal_those_of_the_library(tmp_path, model):
    # Plain, cache read, cache written and output; on both sides of the tier at 200,000.
    calls = [(1000, 0, 0, 50), (7, 90_000, 4000, 900), (200_000, 0, 0, 10), (1, 200_000, 0, 3000)]
    lines = [prompt(0, "Go")]
    for plain, read, written, output in calls:
        cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        lines.append(reply(1, plain, output, model=model, **cache))
    expected = [
        float(
            genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=plain + read + written,
                    cache_read_tokens=read,
                    cache_write_tokens=written,
                    output_tokens=output,
                ),
                model,
                genai_request_timestamp=datetime.fromisoformat(at(0)).astimezone(UTC),
            ).total_price
        )
        for plain, read, written, output in calls
    ]
    profile = measured(log_of(tmp_path, *lines))
    assert min(expected) > 0
    assert [it.cost for it in model_calls(profile.history, Prices())] == pytest.approx(expected)
    assert profile.spent().cost == pytest.approx(sum(expected))


def test_own_prices_win_and_an_exact_name_before_a_pattern(tmp_path):
    write_prices(
        {"gpt-*": {"input": 1, "output": 2}, "gpt-4o": {"input": 10, "output": 20, "cache_read": 5}}
    )
    cached = {"cache_read_input_tokens": 1000}
    path = log_of(
        tmp_path,
        *(prompt(0, "a"), reply(1, 1000, 100, model="gpt-4o", **cached)),
        *(prompt(2, "b"), reply(3, 1000, 100, model="gpt-5", **cached)),
    )
    assert [turn.spent.cost for turn in measured(path).turns] == [0.017, 0.0022]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"m": ', "JSON"),
        ("[]", "object"),
        ('{"m": 3}', "the prices of 'm'"),
        ('{"m": {"input": 1}}', "output"),
        ('{"m": {"input": "1", "output": 1}}', "input"),
        ('{"m": {"input": -1, "output": 1}}', "negative"),
        ('{"m": {"input": 1, "output": 1, "cached": 1}}', "'cached' is not one of"),
    ],
)
def test_a_bad_prices_file_is_named_with_the_cause(tmp_path, text, cause):
    file = write_prices(text)
    done = run_cli("profile", session(tmp_path), "--by", "turn")
    assert (done.returncode, done.stdout) == (2, "")
    assert str(file) in done.stderr
    assert cause in done.stderr


def test_a_prices_file_with_a_byte_order_mark_is_read():
    write_prices("\ufeff" + json.dumps({"m": {"input": 1, "output": 2}}) + "\r\n")
    assert Prices().rates("m", None)(1) == (1, 1, 1, 2)


def test_what_is_unknown_is_not_zero(tmp_path):
    path = log_of(
        tmp_path,
        *(prompt(0, "priced"), reply(1, 1000, 10, model="gpt-4o")),
        *(say("user", "no counts or times"), say("assistant", "ok")),
        *(prompt(6, "no price"), reply(7, 5000, 10, model="home-made")),
    )
    profile = measured(path)
    assert [turn.spent.tokens for turn in profile.turns] == [1010, None, 5010]
    assert [turn.spent.cost is None for turn in profile.turns] == [False, True, True]
    assert [turn.seconds for turn in profile.turns] == [1, None, 1]
    assert profile.spent().cost is estimated_cost(model_calls(profile.history, Prices())) is None
    assert profile.costliest_turns() == [2, 0]
    assert "No price is known for home-made" in run_cli("profile", path, "--by", "turn").stderr


def test_parallel_calls_and_idle_time_are_not_a_turns_time(tmp_path):
    path = log_of(
        tmp_path,
        prompt(0, "Fetch both"),
        reply(2, 100, 1, calls={"a": "fetch", "b": "fetch", "never": "hang"}),
        *(result(10, "a", "x" * 30), result(12, "b", "x" * 500), reply(15, 200, 1)),
        {"type": "checkpoint", "time": at(3600)},
        *(prompt(3600, "Thanks"), reply(3601, 300, 1)),
    )
    profile = measured(path)
    assert [(turn.began, turn.seconds) for turn in profile.turns] == [(0, 15), (15, 1)]
    assert (profile.seconds, profile.tool_seconds) == (16, 10)
    assert (max(profile.largest).amount, max(profile.largest).step) == (500, 4)
    rows = json_rows(run_cli("profile", path, "--json"))
    assert [(it["name"], it["count"], it["seconds"], it["characters"]) for it in rows] == [
        ("fetch", 2, 18, 530),
        ("hang", 1, None, None),
    ]


def test_context_is_one_calls_prompt_and_unknown_for_a_sum(tmp_path):
    unmetered = reply(5, 0, 0, calls={"b": "ls"}) | {"usage": None}
    summed = {"type": "event", "name": "turn", "usage": {"input_tokens": 9000, "output_tokens": 5}}
    path = log_of(
        tmp_path,
        *(prompt(0, "a"), reply(1, 100, 5, calls={"a": "ls"}), result(2, "a", "")),
        reply(3, 50, 5, cache_read_input_tokens=100),
        *(prompt(4, "b"), unmetered, result(6, "b", ""), say("assistant", "done"), summed),
    )
    profile = measured(path)
    assert list(profile.context) == [100, 150]
    assert profile.spent().tokens == 9265


def test_children_are_added_to_the_turn_that_started_them(tmp_path):
    path = session(tmp_path)

    def rows(*flags):
        found = json_rows(run_cli("profile", path, "--json", *flags))
        return [(it["count"], it["tokens"], it["estimated_cost"]) for it in found]

    write_prices({MODEL: {"input": 1, "output": 1}})
    alone = [(0, 1100, 0.0011), (1, 90_200, 0.0902), (1, 7200, 0.0072)]
    assert rows("--by", "turn") == alone
    assert rows("--by", "turn", "--children") == [*alone[:2], (1, 157_300, 0.1573)]
    assert rows("--by", "agent") == [(2, 98_500, 0.0985), (0, 150_100, 0.1501)]
    assert rows("--by", "agent", "--children")[0] == (2, 248_600, 0.2486)


def test_a_sub_agent_whose_call_is_not_known_is_put_in_no_turn(tmp_path):
    path = session(tmp_path)
    (tmp_path / "s1/subagents/agent-r1.meta.json").unlink()
    done = run_cli("profile", path, "--by", "turn", "--children")
    assert "7.2k" in done.stdout
    assert "does not say which turn started r1" in done.stderr


def test_a_sub_agent_without_counts_makes_the_total_partial(tmp_path):
    lines = [prompt(0, "a"), reply(1, 10, 1), header("child", parent="t"), say("user", "b")]
    rows = json_rows(
        run_cli("profile", log_of(tmp_path, *lines), "--by", "agent", "--children", "--json")
    )
    assert [(it["tokens"], it["partial"]) for it in rows] == [(11, True), (None, False)]


def test_a_log_without_calls_says_so(tmp_path):
    done = run_cli("profile", log_of(tmp_path, prompt(0, "a")))
    assert done.returncode == 1
    assert "has no tool calls" in done.stderr


def figures(profile):
    ranked = (sorted(profile.largest), sorted(profile.slowest), profile.costliest_turns())
    return profile.turns, profile.tools, profile.context, profile.tool_seconds, ranked


def test_following_a_log_gives_what_reading_it_whole_does(tmp_path, follow):
    chance, lines = random.Random(4), []
    for turn in range(25):
        lines.append(prompt(turn * 100, f"turn {turn}"))
        for second in range(turn * 100 + 1, turn * 100 + chance.randint(2, 40), 10):
            calls = {f"{second}{name}": name for name in chance.sample("abc", 2)}
            lines.append(reply(second, chance.randint(1, 9000), 5, calls=calls))
            lines += [result(second + chance.randint(1, 9), id, "x" * second) for id in calls]
    path = log_of(tmp_path, lines[0])
    live = follow(path)
    live.until(lambda: live.log.timelines)
    profile, written = Profile(live.log.timeline(), Prices()), 1
    while written < len(lines):
        more = lines[written : written + chance.randint(1, 12)]
        append_lines(path, more)
        written += len(more)
        live.until(lambda written=written: profile.history.last == written)
        finish(profile.update())
    assert figures(profile) == figures(measured(path))
    costs = [turn.spent.cost for turn in profile.turns]
    assert profile.costliest_turns() == sorted(range(25), key=lambda at: -costs[at])[:10]

    # Steps are taken back in the middle of measuring.
    again = Profile(profile.timeline, Prices())
    work = again.update()
    while len(again.turns) < 20:
        next(work)
    profile.history.revise(30)
    finish(work)
    shorter = write_lines(tmp_path / "shorter.jsonl", [header(), *lines[:30]])
    assert figures(again) == figures(measured(shorter))


def test_a_call_that_is_saved_with_its_result_has_no_time():
    log = FIXTURES / "openai-agents" / "plain.sqlite"
    thread = next(it for it in open_log(log).timelines.values() if it.history.index.answers)
    rows = json_rows(run_cli("profile", log, "--thread", thread.id, "--json"))
    assert rows and {row["seconds"] for row in rows} == {None}


def test_each_result_of_one_message_ends_at_its_own_time(tmp_path):
    def parts(kind, **keys):
        named = ({"tool_name": it, "tool_call_id": it, "timestamp": at(end)} for it, end in ends)
        return [{"part_kind": kind, **each, **keys} for each in named]

    ends = (("quick", 1), ("slow", 9))
    asked = {"kind": "response", "timestamp": at(0), "parts": parts("tool-call", args={})}
    told = {"kind": "request", "timestamp": at(9), "parts": parts("tool-return", content="ok")}
    (path := tmp_path / "history.json").write_text(json.dumps([asked, told]))
    rows = json_rows(run_cli("profile", path, "--json"))
    assert {row["name"]: row["seconds"] for row in rows} == dict(ends)


def test_a_call_that_a_restore_brings_back_is_counted_once(tmp_path):
    made = [prompt(0, "Go"), reply(1, 10, 1, {"a": "look"}), result(2, "a", "ok")]
    messages = (
        open_log(write_lines(tmp_path / "a.jsonl", [header(), *made])).timeline().at().messages
    )
    away, back = (
        {"type": "restore", "state": {}, "messages": [each.to_json() for each in kept]}
        for kept in ([], messages)
    )
    log = write_lines(tmp_path / "b.jsonl", [header(), *made, away, back])
    for by in ("tool", "turn"):
        assert [
            row["count"] for row in json_rows(run_cli("profile", log, "--by", by, "--json"))
        ] == [1]
