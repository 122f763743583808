import random
import uuid

import pytest

import unspool
from support import FIXTURES, append_lines, call, header, put, say, write_lines
from unspool.analysis.compare import Comparison, matching_pairs
from unspool.analysis.findings import findings_of
from unspool.analysis.summaries import SummaryRefiner
from unspool.analysis.why.causes import cause_of
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork


@pytest.fixture
def opened(tmp_path):
    def open_lines(*lines, state=None):
        path = write_lines(tmp_path / f"{uuid.uuid4()}.jsonl", [header(state=state), *lines])
        return unspool.open(path).timeline()

    return open_lines


def result(call_id, content="ok", **keys):
    return say("tool", content, tool_call_id=call_id, **keys)


def delta(text):
    return {"type": "step", "message_edits": [{"at": 1, "text": text}], "copied": {"kind": "delta"}}


def test_times_and_generated_ids_are_no_divergence(opened):
    def run(call_id, clock):
        write = put(
            "/run", {"id": f"lc_{uuid.uuid4()}", "updated_at": clock, "calls": {call_id: 1}}
        )
        return opened(
            say("user", "go", time=clock), call(call_id, "f", a=1), result(call_id), write
        )

    assert Comparison(run("c1", 1777885200), run("x9", 1777889999)).run().diverged_at() is None


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("/at", "08:39", "09:10"),
        ("/duration", 3, 4),
        (f"/{uuid.UUID(int=5)}", 10, 9999),
        ("/n", 1, True),
        ("/departure_time", "2026-01-02T09:00:00Z", "2027-06-02T21:00:00Z"),
    ],
)
def test_real_values_that_look_like_noise_do_diverge(opened, path, first, second):
    runs = (opened(put(path, 0), put(path, value)) for value in (first, second))
    assert Comparison(*runs).run().diverged_at() == (2, 2)


def test_a_time_that_the_model_asks_for_is_no_clock_reading(opened):
    times = ("2026-01-02T09:00:00Z", "2027-06-02T21:00:00Z")
    runs = (opened(call("c", "book", start_time=each)) for each in times)
    assert Comparison(*runs).run().diverged_at() == (1, 1)


def test_token_counts_are_no_divergence_but_show_in_the_totals(opened):
    def spent(tokens):
        return {"type": "event", "event": "usage", "usage": {"input_tokens": tokens}}

    first = opened(spent(100), put("/a", 1), put("/a", 2))
    comparison = Comparison(first, opened(spent(101), spent(5), put("/a", 1), put("/a", 3))).run()
    assert comparison.diverged_at() == (3, 4)
    assert comparison.totals()["tokens"]["difference"] == 6


def test_an_event_that_costs_something_still_counts_by_its_name(opened):
    def diverged(*events):
        runs = (opened({"type": "event", "event": name, "cost": cost}) for name, cost in events)
        return Comparison(*runs).run().diverged_at()

    assert diverged(("approved", 0.1), ("denied", 0.1)) == (1, 1)
    assert diverged(("usage limit hit", 0), ("tokens refreshed", 0)) == (1, 1)
    assert diverged(("approved", 0), ("approved", 0.1)) is None


@pytest.mark.parametrize("name", ["codex", "claude-code"])
def test_count_rows_stay_count_rows_in_a_copy(name):
    origin = next(iter(unspool.open(FIXTURES / name).timelines.values()))
    fork = unspool.open(plan_fork(origin, ForkRequest()).save()).timeline()
    comparison = Comparison(origin, fork).run()
    assert comparison.diverged_at() is None and len(comparison.rows) <= origin.last_step


def test_a_fork_diverges_where_its_model_was_changed(opened):
    origin = opened(say("user", "go"), put("/a", 1))
    fork = unspool.open(plan_fork(origin, ForkRequest(2, edits=Edits(model="big"))).save())
    assert Comparison(origin, fork.timeline()).run().diverged_at() == (3, 3)


def test_the_cause_of_a_write_is_the_result_as_the_fork_edited_it(opened):
    origin = opened(call("c", "price"), result("c", "18000"))
    path = plan_fork(origin, ForkRequest(edits=Edits(message_texts={1: "110"}))).save()
    append_lines(path, [put("/total", 110, tool_call_id="c")])
    fork = unspool.open(path).timeline()
    assert cause_of(fork, 4) == (3, True)
    assert fork.step(3).summary == "message 1 edited in the fork: 110"


def test_an_overwritten_object_is_told_by_what_changed_in_any_order_of_asking(opened):
    carts = [{"total": 1, "n": 1}, {"total": 2, "n": 1}, {"total": 2, "n": 1}, {"n": 1}]
    timeline = opened(*(put("/cart", cart, description="save") for cart in carts))
    told = {2: "save: /cart/total = 2", 4: "save: remove /cart/total"}
    told[3] = 'save: (no change) /cart = {"total": 2, "n": 1}'
    refiner = SummaryRefiner(timeline.history)
    for number in (2, 3, 4, 4, 2, 4, 3):
        assert refiner.refine(timeline.step(number)).summary == told[number]


def test_one_inserted_step_marks_one_row(opened):
    steps = [put("/list/-", number) for number in range(600)]
    first = opened(*steps, state={"list": []})
    second = opened(*steps[:100], put("/list/-", "new"), *steps[100:], state={"list": []})
    comparison = Comparison(first, second).run()
    assert comparison.diverged_at() == (101, 101)
    assert [(row.left, row.right.first) for row in comparison.rows if not row.same] == [(None, 101)]


def test_the_same_records_on_another_start_are_not_the_same_steps(opened):
    copy = {"type": "patch", "ops": [{"op": "copy", "from": "/a", "path": "/b"}]}
    comparison = Comparison(opened(copy, state={"a": 1}), opened(copy, state={"a": True})).run()
    assert [row.same for row in comparison.rows] == [False, False]


def test_a_stream_that_two_runs_begin_alike_is_still_compared_whole(opened):
    def streamed(*pieces):
        return opened(say("user", "go"), say("assistant", ""), *map(delta, pieces))

    same = Comparison(streamed("a", "b", "cd"), streamed("a", "b", "c", "d")).run()
    assert same.diverged_at() is None
    assert Comparison(streamed("a", "b"), streamed("a", "c")).run().diverged_at() == (4, 4)
    recut = Comparison(streamed("call_A1b2c3", "d4"), streamed("call_A1b2c3d4")).run()
    assert recut.diverged_at() is None
    with_ids = (streamed(str(uuid.uuid4()), " is ", end) for end in ("paid", "due"))
    assert Comparison(*with_ids).run().diverged_at() == (5, 5)
    assert Comparison(streamed("ab"), streamed("a", "b", "c")).run().diverged_at() == (4, 5)


def test_results_that_answer_each_other_s_calls_diverge(opened):
    calls = (call("p", "price", item="pen"), call("c", "price", item="car"))
    runs = (
        opened(*calls, result(cheap, "2"), result(dear, "9000")) for cheap, dear in ("pc", "cp")
    )
    assert Comparison(*runs).run().diverged_at() == (3, 3)


def test_a_zero_with_a_sign_is_no_divergence_as_it_is_no_difference(opened):
    comparison = Comparison(opened(put("/x", 0.0)), opened(put("/x", -0.0))).run()
    assert (comparison.diverged_at(), comparison.differences()) == (None, [])


def test_a_shared_stream_is_one_row(opened):
    lines = [say("user", "go"), say("assistant", ""), delta("a"), delta("b"), put("/a", 1)]
    rows = Comparison(opened(*lines, put("/a", 2)), opened(*lines, put("/a", 3))).run().rows
    spans = [(row.left.first, row.left.last, row.same) for row in rows]
    assert spans[2:] == [(2, 2, True), (3, 4, True), (5, 5, True), (6, 6, False)]


def test_a_shorter_run_and_another_start(opened):
    assert Comparison(
        opened(put("/a", 1)), opened(put("/a", 1), put("/a", 2))
    ).run().diverged_at() == (2, 2)
    assert Comparison(opened(state={"a": 1}), opened(state={"a": 2})).run().diverged_at() == (0, 0)


def test_two_formats_compare_by_what_their_steps_did(opened, tmp_path):
    patches = [[{"op": "add", "path": "/n", "value": value}] for value in (1, 2, 4)]
    plain = unspool.open(write_lines(tmp_path / "plain.jsonl", patches)).timeline()
    comparison = Comparison(opened(put("/n", 1), put("/n", 2), put("/n", 3)), plain).run()
    assert comparison.diverged_at() == (3, 3)
    assert [tuple(change) for change in comparison.differences()] == [(("n",), 3, 4)]


def test_alignment_pairs_equal_items_in_order():
    chance = random.Random(3)
    for size in (0, 5, 300, 2000):
        left = [chance.randrange(size + 1) for _ in range(size)]
        right = [item for item in left if chance.random() > 0.05]
        pairs = list(matching_pairs(left, right))
        assert all(left[a] == right[b] for a, b in pairs)
        assert all(
            len(set(side)) == len(side) and list(side) == sorted(side)
            for side in zip(*pairs, strict=True)
        )
        assert len(pairs) >= 0.95 * len(right)


def test_findings(opened):
    looping = [line for n in range(4) for line in (call(f"s{n}", "search", q="x"), result(f"s{n}"))]
    varied = [line for n in range(3) for line in (call(f"v{n}", "search", q=n), result(f"v{n}"))]
    failing = [call("f", "pay"), result("f", "declined", is_error=True), call("u", "mail")]
    findings = findings_of(opened(*looping, *varied, *failing).history)
    assert [(each.step, each.kind) for each in findings] == [
        (5, "repeated call"),
        (16, "tool error"),
        (17, "unanswered call"),
    ]


def test_a_cause_is_exact_only_where_the_log_links_it(opened):
    both = say("assistant", "", tool_calls=[{"id": name, "name": name} for name in "ab"])
    writes = [put("/x", 1, tool_call_id="a"), put("/y", 1, source="a"), put("/z", 1)]
    timeline = opened(both, result("a"), result("b", "it is 731"), *writes, put("/w", 731))
    causes = [cause_of(timeline, step) for step in (4, 5, 6, 7)]
    assert causes == [(2, True), (2, False), None, (3, False)]


def test_a_message_that_a_restore_abandoned_is_no_cause(opened):
    restore = {"type": "restore", "to": 0, "state": {}, "messages": []}
    timeline = opened(say("user", "731 or 942"), put("/n", 731), restore, put("/n", 942))
    assert (cause_of(timeline, 2).step, cause_of(timeline, 4)) == (1, None)
