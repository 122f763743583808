"""Following a value to its origin."""

import json
from collections import Counter

import pytest

import unspool
from piloting import debugger
from planted import planted_run, verdict
from scripted_provider import Reply
from support import FIXTURES, call, header, json_rows, patch, put, run_cli, say, write_lines
from unspool_demos import DEMOS
from unspool_tui.launch import demo_launch


def result(call_id, value, **keys):
    return say(
        "tool", value if type(value) is str else json.dumps(value), tool_call_id=call_id, **keys
    )


@pytest.fixture
def opened(tmp_path):
    def open_lines(*lines, state=None):
        return unspool.open(
            write_lines(tmp_path / "run.jsonl", [header("t", state), *lines])
        ).timeline("t")

    return open_lines


def path_of(hops):
    return [(hop.step, hop.place, hop.pointer, hop.evidence) for hop in hops]


def test_planted_origins_are_found_among_decoys(tmp_path):
    verdicts = Counter()
    for seed in range(300):
        planted = planted_run(seed)
        timeline = unspool.open(write_lines(tmp_path / f"{seed}.jsonl", planted.lines)).timeline()
        verdicts[verdict(planted, unspool.why(timeline, planted.pointer)[-1])] += 1
    assert (verdicts["true"] >= 285, verdicts["false"] <= 3) == (True, True), verdicts


def test_a_real_langgraph_run_leads_to_the_tools_result(upstream):
    database = upstream.parent / "faults" / "langgraph" / "refund.sqlite"
    rows = json_rows(run_cli("why", database, "/payout", "--json"))
    pointers = ["/payout", "/refund_amount", "/quote/base", "/order/total", "/total"]
    assert [row["pointer"] for row in rows] == pointers
    assert (rows[2]["detail"], rows[2]["operands"][0]["pointer"]) == (
        "4988 = 4990 − 2",
        "/quote/fee",
    )
    assert (rows[-1]["step"], rows[-1]["place"], rows[-1]["origin"]) == (5, "result", "tool")
    causes = [row["cause"] for row in json_rows(run_cli("blame", database, "/payout", "--json"))]
    assert [cause and cause["step"] for cause in causes] == [None, 5]
    inner = json_rows(
        run_cli("why", database, "/refund_amount", "--thread", "t1~pricing", "--json")
    )
    assert (inner[-1]["thread"], inner[-1]["step"]) == ("t1", 5)


def test_each_kind_of_hop_shows_its_evidence(opened):
    timeline = opened(
        call("a", "get"),
        result("a", "The total is $4,990.00 today"),
        put("/raw", '{"total": "4990"}', tool_call_id="a"),
        put("/order", {"total": 4990.0}),
        patch({"op": "move", "from": "/order", "path": "/kept"}),
        put("/euros", 49.9),
    )
    assert path_of(unspool.why(timeline, "/euros")) == [
        (6, "state", "/euros", None),
        (5, "state", "/kept/total", "computed"),
        (4, "state", "/order/total", "recorded"),
        (3, "state", "/raw/total", "same-value"),
        (2, "result", "", "recorded"),
    ]


@pytest.mark.parametrize("decoy", ["14990", "4990.5", "A-4990", "4990-12-01", "v1.4990", "49900"])
def test_a_made_up_argument_is_not_found_inside_other_values(opened, decoy):
    timeline = opened(say("user", f"See {decoy} first"), call("a", "pay", amount=4990))
    (hop,) = unspool.why(timeline, argument="/amount")
    assert (hop.origin, "appears nowhere before this call" in hop.ending) == ("model", True)


@pytest.mark.parametrize("value", [0, 1, True, None, "ok", "done", "pending", 7])
def test_common_values_prove_nothing(opened, value):
    timeline = opened(call("a", "get"), result("a", {"x": value}), put("/y", value))
    (hop,) = unspool.why(timeline, "/y")
    assert (hop.origin, unspool.blame(timeline, "/y")[0].cause) == (None, None)


def test_a_link_in_the_log_beats_an_earlier_likeness_and_ties_are_listed(opened):
    found = [call("a", "one"), result("a", {"x": 7315}), call("b", "two"), result("b", {"y": 7315})]
    assert unspool.why(opened(*found, put("/v", 7315, tool_call_id="b")), "/v")[-1].step == 4
    tied = unspool.why(opened(*found, put("/v", 7315)), "/v")[-1]
    assert (tied.step, [each["step"] for each in tied.ties]) == (2, [4])


def test_many_numbers_do_not_explain_a_made_up_one(opened):
    prices = {f"p{at}": 1000 + at * at * 3 for at in range(40)}
    lines = [
        call("a", "list"),
        result("a", prices),
        call("b", "pay", amount=prices["p7"] + prices["p31"]),
    ]
    assert unspool.why(opened(*lines), argument="/amount")[-1].origin == "model"


def test_a_value_that_was_compacted_away_is_still_found(opened):
    compacted = {"type": "snapshot", "state": {}, "messages": []}
    timeline = opened(say("user", "Order K-2291 leaks"), compacted, call("a", "get", id="K-2291"))
    assert path_of(unspool.why(timeline, argument="/id"))[-1] == (1, "message", None, "same-value")


def test_a_damaged_log_makes_no_claim_that_a_value_is_new(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [header()])
    path.write_text(
        f'{path.read_text()}{{"type": "mess\n{json.dumps(call("a", "pay", amount=4990))}\n'
    )
    (hop,) = unspool.why(unspool.open(path).timeline(), argument="/amount")
    assert (hop.origin, hop.trust) == (None, "uncertain")


def test_it_goes_into_a_sub_agent_and_out_again(opened):
    child = {"thread": "helper"}
    timeline = opened(
        say("user", "Book hotel H-7731"),
        call("d", "delegate", task="Price H-7731"),
        header("helper", parent="t"),
        say("user", "Price H-7731", **child),
        call("p", "price", hotel="H-7731") | child,
        result("p", {"night": 129.5}, **child),
        say("assistant", "It is 129.5 a night.", **child),
        result("d", "It is 129.5 a night.", thread="t"),
        put("/price", 129.5, thread="t"),
    )
    places = [(hop.thread, hop.step) for hop in unspool.why(timeline, "/price")]
    assert places == [("t", 4), ("t", 3), ("helper", 3)]
    outward = unspool.why(timeline.children()[0], argument="/hotel")
    assert [(hop.thread, hop.step) for hop in outward] == [
        ("helper", 2),
        ("helper", 1),
        ("t", 2),
        ("t", 1),
    ]
    assert outward[-1].origin == "user"


def test_it_goes_into_a_forks_origin_and_knows_an_edit(opened, tmp_path):
    timeline = opened(call("a", "get"), result("a", {"n": 7315}), put("/n", 7315, tool_call_id="a"))
    run_cli("fork", timeline.file, "--side-chat", "--out", tmp_path / "side.jsonl")
    rows = json_rows(run_cli("why", tmp_path / "side.jsonl", "/n", "--json"))
    assert [(row["place"], row["step"]) for row in rows] == [
        ("start", 0),
        ("state", 3),
        ("result", 2),
    ]
    edited = unspool.open(unspool.fork(timeline, set={"/n": 73.15}).path).timeline()
    assert [hop.origin for hop in unspool.why(edited, "/n")] == ["user"]


@pytest.mark.parametrize("folder", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_every_value_of_every_format_can_be_followed(folder):
    from unspool.analysis.why.starts import values_on_offer
    from unspool.analysis.why.tracer import trace
    from unspool.slices import finish

    for timeline in unspool.open(folder).timelines.values():
        for step in range(0, timeline.last_step + 1, 2):
            for place in values_on_offer(timeline.at(step), None)[:4]:
                hops = finish(trace(place)).hops
                own = [hop.place.step for hop in hops if hop.place.timeline is timeline]
                assert len(hops) < 50
                assert max(own) <= timeline.last_step


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (("cart",), 2, "'cart' is not a JSON pointer"),
        (("/nope",), 1, "there is no value at /nope at step 302"),
        (("--at", 115, "--argument", "/nope"), 1, "the call at step 115 has no value at /nope"),
        (("--text", "zebra"), 1, "no message up to step 302 holds 'zebra'"),
        ((), 2, "name one value"),
    ],
)
def test_a_bad_start_says_why(options, status, cause):
    done = run_cli("why", DEMOS["order"].bundled_path, *options)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr


async def test_one_key_leads_from_the_demos_total_to_the_result_and_back():
    async with debugger(launch=demo_launch("order")) as user:
        await user.press("3", "down", "W")
        assert "Origin: a tool's result" in user.screen
        assert "+4980 = 2 × 2490" in user.screen
        await user.press("enter")
        await user.is_at(116)
        await user.press("ctrl+o")
        assert "+4980 = 2 × 2490" in user.screen
        await user.press("o")
        await user.choose("choose_shipping")
        await user.sees("in order-carriers")
        await user.press("escape")
        await user.is_at(302)


async def test_a_value_of_a_call_or_of_a_message_is_chosen_on_screen():
    async with debugger(launch=demo_launch("refund"), size=(80, 24)) as user:
        await user.answer("colon", "6")
        await user.press("W")
        await user.choose("/amount")
        await user.sees("4995.5 = 4999 − 3.5")
        await user.press("escape", "W")
        await user.choose("Other text")
        await user.press(*"kettle", "enter")
        await user.sees("Origin: the user")


async def test_a_long_walk_shows_progress_and_can_be_cancelled(tmp_path):
    lines = [header(), *(put("/n", 1000 + at * 7) for at in range(300))]
    async with debugger(write_lines(tmp_path / "long.jsonl", lines)) as user:
        await user.press("3")
        with user.on_a_slow_machine():
            await user.press("W")
            assert "Following the value" in user.screen
            await user.press("escape")
        assert "Following the value" not in user.screen
        assert "Origin" not in user.screen


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("id,total\n17,4990\n18,1200", 4990),
        ("x,17,499,y", 499),
        ("total:4990", 4990),
        ("1200-1850 per night", 1850),
        ("It is USD1234.50 now", 1234.5),
        ("score 847/1000", 847),
        ("listening on 10.0.0.7:8443", 8443),
        ("about 4250miles", 4250),
        ("got 'a\\n4990' back", 4990),
        ("soit 4 990,50 €", 4990.5),
        ('Result: {"city": "S\\u00e3o Paulo"}', "São Paulo"),
        ('It said "first line\\nsecond line" then', "first line\nsecond line"),
        ("See issue#4990", 4990),
        ("https://shop.test/orders/48213", 48213),
        ("Es kostet 1.249,99 €", 1249.99),
        ("金额是4990元", 4990),
        ({"SKU-4411": {"left": 3}}, "SKU-4411"),
        (repr({"text": "one\nORD-771"}), "ORD-771"),
        ({"at": "2026-03-14T10:00:00Z"}, "2026-03-14"),
    ],
)
def test_a_value_that_a_tool_gave_is_not_called_made_up(opened, given, value):
    timeline = opened(call("a", "get"), result("a", given), call("b", "use", x=value))
    last = unspool.why(timeline, argument="/x")[-1]
    assert (last.origin, last.step) == ("tool", 2)


@pytest.mark.parametrize("decoy", ["4,499", "1,499,000", "12:499", "3/499", "1.499,50"])
def test_a_group_of_digits_is_not_a_number(opened, decoy):
    timeline = opened(say("user", f"See {decoy} first"), call("a", "pay", amount=499))
    assert unspool.why(timeline, argument="/amount")[-1].origin == "model"


def test_a_user_who_quotes_the_agent_is_not_the_origin(opened):
    timeline = opened(
        call("a", "get"),
        result("a", {"total": 4990}),
        say("assistant", "It is 4990."),
        say("user", "Then pay the 4990."),
        call("b", "pay", amount=4990),
    )
    for hops in (
        unspool.why(timeline, argument="/amount"),
        unspool.why(timeline, at=4, text="4990"),
    ):
        assert (hops[-1].origin, hops[-1].step) == ("tool", 2)


def test_an_operation_is_not_undone_to_explain_its_own_operand(opened):
    timeline = opened(put("/cost", {"a": 1845, "b": 735, "c": 1110, "again": {"a": 1845}}))
    values = [hop.value for hop in unspool.why(timeline, "/cost/a")]
    assert values.count(1845) == 1


@pytest.mark.parametrize(("to", "origin"), [("tirea", "user"), ("pydantic-ai", None)])
def test_an_edit_in_a_native_fork_is_not_put_down_to_the_tool(opened, tmp_path, to, origin):
    timeline = opened(say("user", "Go."), call("a", "get"), result("a", {"total": 4990, "n": 731}))
    path = unspool.fork(timeline, result="/total=7712", to=to, out=tmp_path / "fork.json").path
    fork = unspool.open(path).timeline()
    origins = [unspool.why(fork, result=pointer)[-1].origin for pointer in ("/total", "/n")]
    assert origins == [origin, "tool"]


def test_what_only_the_request_holds_is_not_called_made_up(bench):
    arguments = {"fare": "economy_plus", "promo": "SAVE-771", "order": "B-2210", "seat": "14C-9"}
    bench.provider.script = lambda seen: (
        Reply(calls=[("book", arguments)]) if seen.results else Reply(calls=[("look", {})])
    )
    bench.write_agent("""
        tools = [{"type": "function", "function": {"name": "book", "description": "economy_plus"}}]
        reply = complete([system("Book."), user("Go.")], tools=tools)
        found = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "B-2210"}
        complete([system("Book B-2210."), user("Go. Use SAVE-771."), reply, found], tools=tools)
    """)
    bench.run()
    timeline = unspool.open(bench.log).timeline()
    origins = [unspool.why(timeline, argument=f"/{key}")[-1].origin for key in arguments]
    assert origins == ["start", "code", "tool", "model"]
