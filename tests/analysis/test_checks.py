"""Checks for CI: rules, the terms that they use, bisect, and comparison with a baseline."""

import sys

import pytest

import unspool
from support import call, header, json_rows, put, run_cli, say, write_lines
from unspool_demos import DEMOS

ORDER = DEMOS["order"].bundled_path


def refund(total=4990, answer="Done.", **settings):
    return [
        header("r", {"seen": 0}, **settings),
        say("user", "Refund A-17"),
        call("c1", "get_order", id="A-17", filter='{"tags": ["new", "paid"]}'),
        say("tool", f'{{"total": {total}}}', tool_call_id="c1"),
        put("/order", {"total": total, "note": answer}),
        call("c2", "refund", amount=float(total)),
        say("tool", "42", tool_call_id="c2"),
        say("assistant", answer),
    ]


@pytest.fixture
def log(tmp_path):
    return lambda name, lines: write_lines(tmp_path / f"{name}.jsonl", lines)


@pytest.mark.parametrize(
    ("query", "steps"),
    [
        ("arg:/amount > 100", [5]),
        ("arg:/amount=4990", [5]),
        ('arg:/filter/tags/* = "paid"', [2]),
        ("kind:call -arg:/amount > 100", [2]),
        ("result:/total >= 4990", [3]),
        ("result: = 42", [6]),
        ("result:/nope != 1", []),
        (r"re:a-\d+", [1, 2]),
        ("re:^Refund", [1]),
        ("re:^REFUND", []),
    ],
)
def test_the_terms_for_calls_results_and_patterns(log, query, steps):
    timeline = unspool.open(log("a", refund())).timeline()
    assert [row.step for row in unspool.search(timeline, query)] == steps


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("re:ab(c", "column 8: bad pattern: missing )"),
        ("re:a{99999999}", "more than the limit"),
        ("arg:amount > 1", "column 5: a pointer must follow arg:"),
        ("result:/a", "column 10: one of ="),
        ("re:(a|aa)+$", "takes more than 1 s at step 1"),
    ],
)
def test_a_bad_term_says_where_and_why(log, query, cause):
    done = run_cli("log", log("a", [header(), say("user", "a" * 200 + "!")]), "--where", query)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ((), 0),
        (("--fail-on", "warning"), 0),
        (("--fail-on", "finding"), 1),
        (("--never", "result:/price > 100"), 1),
        (("--never", "tool:delete", "--expect", "tool:place_order"), 0),
        (("--expect", "tool:delete"), 1),
    ],
)
def test_checks_set_the_status(options, status):
    assert run_cli("check", ORDER, *options).returncode == status


def test_a_broken_rule_names_its_step():
    rows = json_rows(run_cli("check", ORDER, "--never", "result:/price > 100", "--json"))
    assert [(it["thread"], it["step"]) for it in rows if it["severity"] == "error"] == [
        ("order", 116)
    ]


@pytest.mark.parametrize(
    ("limit", "status", "rows"), [(1000, 0, [117]), (-1, 0, [0]), (1e9, 1, [])]
)
def test_bisect_finds_the_first_bad_step_in_few_tries(limit, status, rows):
    test = "import json, sys; print('noise'); "
    test += f"sys.exit(json.load(sys.stdin)['cart']['total'] > {limit})"
    done = run_cli("bisect", ORDER, "--json", "--", sys.executable, "-S", "-c", test)
    assert (done.returncode, [row["step"] for row in json_rows(done)]) == (status, rows)
    assert done.stderr.count("noise") <= 11


def test_bisect_refuses_a_command_that_gives_no_verdict():
    assert "cannot be started" in run_cli("bisect", ORDER, "--", "no-such-test").stderr
    assert run_cli("bisect", ORDER, "--", "sh", "-c", "no-such-test").returncode == 2


def test_only_and_ignore_excuse_what_they_name(log):
    pair = (log("a", refund()), log("b", refund(answer="All set.")))
    assert run_cli("compare", *pair).returncode == 1
    assert run_cli("compare", *pair, "--only", "calls,state").returncode == 1
    assert run_cli("compare", *pair, "--only", "calls,state", "--ignore", "/*/note").returncode == 0
    assert run_cli("compare", *pair, "--only", "calls").returncode == 0
    assert run_cli("compare", pair[0], log("c", refund(49)), "--only", "calls").returncode == 1
    assert "'words' is not one of" in run_cli("compare", *pair, "--only", "words").stderr


def test_what_differs_is_printed(log):
    pair = (
        log("a", refund(model="m1")),
        log("b", refund(49, "Paid.", model="m2", system_prompt="Hi")),
    )
    printed = run_cli("compare", *pair).stdout
    for text in (
        "- step 5: refund(amount=4990.0)",
        "+ step 5: refund(amount=49.0)",
        '+ "Paid."',
        '+ "m2"',
        '+ "Hi"',
    ):
        assert text in printed
    assert "get_order" not in printed


def test_ids_and_times_are_folded_and_flagged(log):
    def run(digit, n):
        ticket = f"{digit * 8}-1111-4111-8111-111111111111"
        return log(
            digit,
            [header(), put("/t", {"id": ticket, "made_at": f"2026-01-0{digit}T10:00:00Z", "n": n})],
        )

    same = run_cli("compare", run("1", 5), run("2", 5))
    assert (same.returncode, "0 differences, and 2 in ids or times alone" in same.stdout) == (
        0,
        True,
    )
    (row,) = json_rows(run_cli("compare", run("1", 5), run("2", 6), "--json"))
    assert [each["volatile"] for each in row["differences"]] == [True, True, False]


def test_a_fixed_fork_is_the_baseline_for_fixed_code(log):
    broken, fixed = (
        unspool.open(log(n, refund(total))).timeline() for n, total in (("a", 4990), ("b", 49))
    )
    fork = unspool.fork(broken, 4, set={"/order/total": 49}, result={"total": 49})
    rec = unspool.Recorder.resume(fork.path).recorder
    rec.tool_call("refund", {"amount": 49.0}, id="c9")
    rec.tool_result("c9", "42")
    rec.message("assistant", "Done.")
    rec.close()
    baseline = unspool.open(fork.path).timeline()
    assert unspool.compare(baseline, fixed).same
    assert unspool.compare(fixed, baseline).same
    assert unspool.compare(broken, baseline).diverged_at == 5
    still_broken = unspool.open(log("c", [refund()[0], *(it | {"time": 1} for it in refund()[1:])]))
    assert unspool.compare(baseline, still_broken.timeline()).diverged_at == 3


def test_the_functions_give_what_the_commands_print():
    timeline = unspool.open(ORDER).timeline()
    for rows, command in (
        (unspool.blame(timeline, "/cart/total"), ("blame", ORDER, "/cart/total")),
        (unspool.why(timeline, "/cart/total", 200), ("why", ORDER, "/cart/total", "--at", 200)),
        (unspool.search(timeline, "toner"), ("log", ORDER, "--where", "toner")),
        ([unspool.compare(timeline, timeline)], ("compare", ORDER, ORDER)),
    ):
        assert [row.to_json() for row in rows] == json_rows(run_cli(*command, "--json")) != []
    with pytest.raises(unspool.UnspoolError, match="never a value"):
        unspool.blame(timeline, "/nope")


def test_sub_agents_with_the_same_task_are_compared_in_any_order(log):
    def run(name, *cities):
        lines = [header("r"), say("user", "Price it.")]
        for number, city in enumerate(cities):
            lines += [header(f"kid{number}", parent="r"), say("user", "Look it up.")]
            lines += [call("p", "price", city=city)]
        return log(name, lines)

    first = run("first", "Lisbon", "Porto")
    assert run_cli("compare", first, run("turned", "Porto", "Lisbon")).returncode == 0
    many = [f"Town {number}" for number in range(20)]
    assert run_cli("compare", run("many", *many), run("back", *many[::-1])).returncode == 0
    assert run_cli("compare", first, run("cut")).returncode == 0
    other = run("other", "Porto", "Bergen")
    done = run_cli("compare", first, other, "--only", "calls")
    assert done.returncode == 1 and "The sub-agents kid0 and kid1 differ" in done.stdout
    (row,) = json_rows(run_cli("compare", first, other, "--json"))
    assert row["sub_agents"][0]["calls"][0]["second"]["arguments"] == {"city": "Bergen"}
