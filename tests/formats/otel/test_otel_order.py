"""Spans in any order, at once or live: the same threads, for work that grows with their number."""

import random
from collections import Counter

import pytest

import unspool
from formats.otel.otel_spans import (
    DIALECTS,
    TRACE,
    agent,
    bakery,
    batch,
    everything,
    model,
    open_spans,
    reply,
    result,
    said,
    span,
    tool,
    user,
)
from support import append_lines, write_lines
from unspool.formats.otel import Otel
from unspool.formats.otel.traces import Trace
from unspool.sources.store import RecordStore


def long_run(turns):
    """Three spans a turn, children first. Each call records only the messages that are new."""
    spans, news = [], [user("Count")]
    for n in range(turns):
        id, time, call = 10 + 3 * n, 10 * n, (f"c{n}", "count", {"n": n})
        spans += [
            span(id + 1, id, time + 1, time + 3, "chat", model("genai", news, reply("", call))),
            span(id + 2, id, time + 4, time + 6, "count", tool("genai", call, str(n))),
            span(id, 1, time, time + 7, "turn", {"openinference.span.kind": "CHAIN"}),
        ]
        news = [result(call[0], str(n))]
    return [*spans, span(1, None, 0, 10 * turns, "counter", agent("genai", "counter"))]


def deliver(following, path, *spans):
    append_lines(path, [batch(*spans)])
    following.workspace.look(thorough=True)
    following.workspace.run()


@pytest.fixture
def work(monkeypatch):
    """Counts the spans placed, the steps folded, and the records parsed again."""
    counts = Counter()
    for owner, name in ((Trace, "_place"), (Otel, "fold"), (RecordStore, "_resolve")):
        method = getattr(owner, name)

        def counting(*arguments, name=name, method=method):
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, counting)
    return counts


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("seed", range(5))
def test_following_any_order_always_shows_what_opening_would(tmp_path, follow, dialect, seed):
    guard = [
        span(21, 20, 2, 5, "chat", model(dialect, [user("Is it safe?")], reply("Yes"))),
        span(20, 1, 1, 6, "guard", agent(dialect, "guard")),
        span(22, 9, 701, 799, "inner", model(dialect, [])),
    ]
    spans = guard + bakery(dialect)
    expected = everything(open_spans(tmp_path, spans))
    if seed:
        random.Random(seed).shuffle(spans)
    path = write_lines(tmp_path / "live.jsonl", [batch(spans[0])])
    following = follow(path)
    for each in spans[1:]:
        deliver(following, path, each)
        assert everything(following.log) == everything(unspool.open(path))
    assert everything(following.log) == expected and len(expected) == 3


def test_a_run_that_is_under_way_has_its_threads_before_their_agents_end(tmp_path, follow):
    spans = bakery("genai")
    path = write_lines(tmp_path / "live.jsonl", [batch(*spans[:5])])
    following = follow(path)
    top, child = following.log.timelines.values()
    assert (top.id, top.at("end").run.status, child.parent) == (TRACE, "WaitingForTools", TRACE)
    path.rename(tmp_path / "rotated")
    write_lines(path, [batch(*spans[5:])])
    following.until(lambda: top.at("end").run.status == "Completed")
    assert [step.kind for step in top.steps()].count("marker") == 1
    assert (len(said(top)), list(following.log.timelines.values())) == (7, [top, child])


@pytest.mark.parametrize("turns", [300, 1200])
def test_shuffled_spans_are_each_placed_and_folded_once(tmp_path, work, turns):
    spans = long_run(turns)
    random.Random(1).shuffle(spans)
    timeline = open_spans(tmp_path, spans).timeline()
    assert work == {"_place": len(spans), "fold": len(spans) + 1}
    assert len(said(timeline)) == 2 * turns + 1


@pytest.mark.parametrize("turns", [100, 400])
def test_parents_that_come_late_cost_only_their_own_children(tmp_path, follow, work, turns):
    spans = long_run(turns)
    path = write_lines(tmp_path / "live.jsonl", [batch(spans[0])])
    following = follow(path)
    for start in range(1, len(spans), 4):
        deliver(following, path, *spans[start : start + 4])
    assert work["_place"] < 3 * len(spans) and work["fold"] < 1.5 * len(spans)
    assert len(said(following.log.timeline())) == 2 * turns + 1
