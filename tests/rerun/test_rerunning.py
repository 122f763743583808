"""`unspool rerun` and `unspool replay`."""

import itertools
import json
import re
import time

import pytest

import unspool
from scripted_provider import Reply, refund_script
from support import FIXTURES, json_rows, wait_until
from unspool.rerun.volatile import Clock, Correspondence, blanked


def test_with_no_edit_it_is_free_until_the_code_changes_a_request(bench):
    bench.run()
    same = bench.rerun()
    assert (same.paid, same.counts) == (0, (3, 0, 0))
    assert unspool.open(same.log).timeline().at().run.total_tokens is None
    assert "will really run again, with their side effects: get_order, refund" in same.stderr
    bench.write_agent("""
        def refund(amount): return {"refunded": amount / 100}
        print(loop([system("Be brief."), user("Refund order A-1.")], [get_order, refund]))
    """)
    fixed = bench.rerun()
    assert (fixed.stdout[:14], fixed.counts) == ("Refunded 49.99", (2, 0, 1))
    missed = bench.replay(status=1).stderr
    assert "not as recorded: call 3 /messages/5/content/refunded: 4999 -> 49.99" in missed


def test_a_rerun_is_a_whole_log_with_its_origin_and_can_be_rerun_itself(bench):
    bench.run()
    before = bench.log.read_bytes()
    first = bench.rerun("--at", 3, "--result", "/total=49.99")
    (row,) = json_rows(bench.cli("threads", first.log, "--json"))
    assert (row["origin"], row["tokens"]) == ({"thread": "run", "step": 3, "kind": "fork"}, 220)
    assert json_rows(bench.cli("compare", first.log, "--json"))[0]["diverged_at"] == 3
    assert bench.log.read_bytes() == before
    bench.log.unlink()
    second = bench.rerun("--at", 5, "--system-prompt", "Be kind.", log=first.log)
    assert (second.stdout, second.paid) == ("Refunded 49.99 for you. [m; Be kind.]\n", 1)
    assert bench.replay(log=second.log).stdout == second.stdout


def test_live_asks_again_after_the_step_and_times_groups_the_outcomes(bench):
    bench.run()
    live = bench.rerun("--at", 3, "--live")
    assert (live.counts, "went live: the edit asks the model again" in live.stderr) == (
        (1, 0, 2),
        True,
    )
    turns = itertools.cycle([refund_script, refund_script, lambda seen: Reply("I refuse.")])
    bench.provider.script = lambda s: (next(turns) if len(s.results) == 1 else refund_script)(s)
    result = bench.rerun("--at", 3, "--live", "--times", 3)
    assert "3 runs, 2 outcomes:\n  2 of 3: status 0; the recording's calls\n" in result.stderr
    assert "  1 of 3: status 0\n      - refund(amount=4999)\n      1× I refuse." in result.stderr
    assert (result.paid, len(list(bench.folder.glob("rerun2-?.jsonl")))) == (5, 3)


def test_an_edit_that_is_never_applied_is_an_error(bench):
    bench.run()
    bench.write_agent('loop([user("Another question.")])')
    for edit in (("--at", 3, "--result", "x"), ("--at", 2, "--answer", "x")):
        assert "was never applied" in bench.rerun(*edit, status=2).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--at", 2, "--result", "x"), "step 2 is not a tool's result; the nearest are at step 3"),
        (("--at", 3, "--answer", "x"), "step 3 is not a reply of the model"),
        (("--at", 6, "--arguments", "{}"), "step 6 is not a tool call"),
        (("--at", 2, "--arguments", "{oops"), "the arguments are not valid JSON"),
        (("--at", 3, "--result", "/a/b=1"), "there is no object or array at /a"),
        (("--at", 6, "--model", "x"), "no model call follows step 6"),
        (("--result", "x"), "--result needs --at"),
        (("--at", 3, "--result", "x", "--live"), "choose one of"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused_before_anything_runs(bench, options, cause):
    bench.run()
    result = bench.rerun(*options, status=2)
    assert cause in result.stderr
    assert (result.log.exists(), (bench.folder / "paid.txt").read_text()) == (False, "4999\n")


def test_other_logs_damaged_ones_and_a_logs_own_command_are_refused(bench):
    other = bench.replay(log=FIXTURES / "unspool" / "trip.jsonl", status=2)
    assert "it has no recorded model calls" in other.stderr
    bench.run()
    for command in ("rerun", "replay"):
        result = bench.cli(command, bench.log, "--yes")
        assert (result.returncode, "only once it is confirmed" in result.stderr) == (2, True)
    lines = bench.log.read_text().splitlines()
    bench.log.write_text("\n".join([*lines[:2], lines[2][:50], *lines[3:]]) + "\n")
    assert "a line before line 4 is damaged or missing" in bench.replay(status=2).stderr
    broken = bench.cli("request", bench.log)
    assert "line 7: the request of step 6 cannot be read" in broken.stderr
    assert (bench.folder / "paid.txt").read_text() == "4999\n"


def test_a_log_saved_by_an_editor_still_replays(bench):
    bench.run()
    bench.log.write_bytes(b"\xef\xbb\xbf" + bench.log.read_bytes().replace(b"\n", b"\r\n"))
    assert bench.replay().counts == (3, 0, 0)


def test_replay_fails_on_an_unused_call_a_swallowed_miss_or_another_status(bench):
    bench.provider.script = lambda seen: Reply("ok")
    both = 'complete([user("a")]); complete([user("b")])\n'
    bench.write_agent(both)
    bench.run()
    for code, cause in (
        ('complete([user("a")])', "1 recorded call never came, from call 2"),
        (both + "sys.exit(3)", "the agent ended with status 3; it was 0"),
        (both + 'try: complete([user("c")])\nexcept SystemExit: pass', "has no further"),
    ):
        bench.write_agent(code)
        assert cause in bench.replay(status=1).stderr
    bench.write_agent(both + 'print(os.environ["OPENAI_API_KEY"])')
    assert bench.replay(env={"OPENAI_API_KEY": "sk-real"}).stdout == "unspool-replay-placeholder\n"


def test_times_and_uuids_need_no_configuration_but_a_bookings_date_counts(bench):
    def script(seen):
        ticket = re.search(r"ticket (\S+)", seen.asked[0])[1]
        return Reply("closed") if seen.results else Reply(calls=[("close", {"ticket": ticket})])

    bench.provider.script = script
    bench.write_agent("""
        import datetime, uuid
        mine = str(uuid.uuid4())
        def close(ticket): return "ok" if ticket == mine else sys.exit("an old ticket")
        prompt = system(f"Now is\\n{datetime.datetime.now().isoformat()}.")
        loop([prompt, user(f"Close ticket {mine} for {os.environ['DAY']}")], [close])
    """)
    bench.run(env={"DAY": "2031-03-14"})
    assert bench.replay(env={"DAY": "2031-03-14", "TZ": "Asia/Tokyo"}).counts == (2, 0, 0)
    missed = bench.replay(env={"DAY": "2031-04-14"}, status=1).stderr
    assert re.search(r"call 1 /messages/1/content: .*2031-03-14.* -> .*2031-04-14", missed)


NOON = 1_798_545_600  # 2026-12-29T12:00:00Z
DAY = 86400


@pytest.mark.parametrize(
    ("old", "new", "later", "same"),
    [
        ("2026-12-29T12:00:03.5Z", "2027-01-28T12:00:01Z", 30 * DAY, True),
        ("2026-12-29", "2027-01-28", 30 * DAY, True),
        ("Tuesday, December 29, 2026", "Friday, January 1, 2027", 3 * DAY, True),
        ("Tue Dec 29 12:00:02 2026", "Fri Jan  1 12:00:09 2027", 3 * DAY, True),
        ("29 Dec 2026 12:00", "29 Dec 2026 12:30", 1800, True),
        ("12:00:01", "12:10:02", 600, True),
        ("12:00", "15:00", 10800, True),
        ("12:01 PM", "3:01 PM", 10800, True),
        ("19:00", "19:01", 5, False),
        ("29.12.2026 12:00", "01.01.2027 12:00", 3 * DAY, True),
        ("12/29/2026", "1/2/2027", 4 * DAY, True),
        ("03/04/2031", "03/05/2031", DAY, False),
        ("31.31.2026", "32.31.2026", DAY, False),
        ("20261229_120003", "20270101_120007", 3 * DAY, True),
        ("2026-12-29T12-00-03", "2027-01-01T12-00-07", 3 * DAY, True),
        ("datetime.date(2026, 12, 29", "datetime.date(2027, 1, 1", 3 * DAY, True),
        ("datetime.date(2026, 12, 29", "datetime.date(2026, 12, 30", 5, False),
        (
            "datetime.datetime(2026, 12, 29, 12, 0, 3, 51",
            "datetime.datetime(2026, 12, 30, 12, 1",
            DAY,
            True,
        ),
        (f"{NOON}.25", f"{NOON + DAY}.5", DAY, True),
        (f"{NOON}000", f"{NOON + DAY}123", DAY, True),
        ("2026-12-29", "2026-12-30", 5, False),
        ("2026-12-30", "2026-12-31", 3600, False),
        ("2026-12-29T23:59:59", "2026-12-30T23:59:59", 5, False),
        ("2026-12-29T13:00:07", "2026-12-29T13:10:08", 600, True),
        ("2026-12-29T19:00", "2026-12-29T20:00", 5, False),
        ("2026-03-01T10:11:12", "2026-03-01T10:11:13", 5, False),
        ("1234567890", "1234567891", 5, False),
        ("2026-13-45", "2026-13-46", 5, False),
    ],
)
def test_two_times_match_only_if_both_read_the_clock(old, new, later, same):
    (old_rest, was), (new_rest, became) = blanked(f"at {old}."), blanked(f"at {new}.")
    then, now = (Clock(at - 10, at + 10, 0) for at in (NOON + 600, NOON + 600 + later))
    then, now = (each._replace(began=each.began - 600) for each in (then, now))
    assert old_rest == new_rest == "at \0."
    assert (Correspondence().pairs(was, became, then, now) is not None) == same


def test_one_uuid_cannot_stand_for_two():
    a, b, c = (f"{digit * 8}-1111-4111-8111-111111111111" for digit in "abc")
    clock, known = Clock(0, 0, 0), Correspondence()
    assert known.pairs([a, a], [b, c], clock, clock) is None
    assert known.pairs([a, b], [c, c], clock, clock) is None
    known.adopt(known.pairs([a], [b], clock, clock))
    assert known.pairs([a], [c], clock, clock) is None
    assert known.translated({"text": f"see {a}"}) == {"text": f"see {b}"}


def test_ignore_excuses_a_part_of_each_request(bench):
    bench.provider.script = lambda seen: Reply("ok")
    bench.write_agent("""
        pid = str(os.getpid())
        complete([user("a") | {"name": pid}], metadata={"pid": pid})
    """)
    bench.run()
    assert "/messages/0/name" in bench.replay("--ignore", "/metadata", status=1).stderr
    bench.replay("--ignore", "/metadata/pid", "--ignore", "/messages/*/name")


def test_parallel_answers_come_back_in_their_recorded_order(bench):
    def script(seen):
        wait_until(lambda: len(bench.provider.seen) == 4)
        turn = 3 - int(seen.asked[0])
        wait_until(lambda: len(list(bench.folder.glob("got-*"))) == turn)
        return Reply(seen.asked[0])

    bench.provider.script = script
    bench.write_agent("""
        from concurrent.futures import ThreadPoolExecutor, as_completed
        with ThreadPoolExecutor(4) as pool:
            for done in as_completed([pool.submit(complete, [user(str(n))]) for n in range(4)]):
                print(done.result()["content"], end="")
                open(f"got-{done.result()['content']}", "w").close()
    """)
    assert bench.run().stdout == "3210"
    assert bench.replay().stdout == "3210"


def test_a_result_is_told_from_others_with_the_same_id(bench):
    def script(seen):
        reply = refund_script(seen)
        reply.call_id = "call_0"
        return reply

    bench.provider.script = script
    bench.run()
    result = bench.rerun("--at", 5, "--result", "/refunded=1")
    assert (result.stdout[:11], result.paid) == ("Refunded 1 ", 1)
    assert json.loads(bench.provider.seen[-1].results[0])["total"] == 4999


def test_one_of_several_calls_must_be_named(bench):
    calls = [("get_order", {"order": "A-1"}), ("refund", {"amount": 5})]
    bench.provider.script = lambda s: (
        Reply(" ".join(s.results)) if s.results else Reply(calls=calls)
    )
    bench.run()
    edit = ("--at", 2, "--arguments", "/amount=6")
    assert "choose one with --call: call_" in bench.rerun(*edit, status=2).stderr
    assert '{"refunded": 6}' in bench.rerun(*edit, "--call", "refund").stdout


def test_a_new_system_prompt_is_only_that_agents(bench):
    def script(seen):
        if seen.system == "Help." or seen.results:
            return Reply(f"<{seen.system}{''.join(seen.results)}>")
        return Reply(calls=[("delegate", {"task": "Find the hotel in Porto"})])

    bench.provider.script = script
    bench.write_agent("""
        def delegate(task): return loop([system("Help."), user(task)])
        print(loop([system("Lead."), user("Plan.")], [delegate]))
    """)
    bench.run()
    result = bench.rerun("--system-prompt", "Rule.")
    assert (result.stdout, result.counts) == ("<Rule.<Help.>>\n", (1, 1, 2))


TOOLS = """
    import asyncio, unspool, plain_agent
    @unspool.tool
    async def look_up(order): return plain_agent.get_order(order)
    def get_order(order):
        found = asyncio.run(look_up(order))
        print("the code has", found["total"])
        return found
    print(loop([user("Refund order A-1.")], [get_order, unspool.tool(refund)]))
"""


def test_a_decorated_tool_is_replayed_and_its_edit_reaches_the_code(bench):
    bench.write_agent(TOOLS)
    paid = bench.folder / "paid.txt"
    recorded = bench.run()
    again = bench.replay()
    assert (again.stdout, paid.read_text()) == (recorded.stdout, "4999\n")
    assert "run again" not in again.stderr
    assert "2 tool results reused" in again.stderr
    edited = bench.rerun("--at", 3, "--result", "/total=49.99")
    assert "really run again if their arguments change: look_up, refund" in edited.stderr
    assert edited.stdout.startswith("the code has 49.99\nRefunded 49.99")
    assert bench.replay(log=edited.log).stdout == edited.stdout
    assert paid.read_text() == "4999\n49.99\n"


def test_a_decorated_tool_is_inert_elsewhere():
    @unspool.tool
    def clock(offset: int = 0) -> float:
        """Tell the time."""
        return time.time() + offset

    assert clock(offset=-1e12) < 0
    assert (clock.__name__, clock.__doc__) == ("clock", "Tell the time.")


def test_a_typed_result_comes_back_as_its_type_and_an_opaque_one_runs_again(bench):
    bench.write_agent("""
        import pydantic, unspool
        class Order(pydantic.BaseModel):
            total: int
        @unspool.tool
        def typed() -> Order:
            print("typed ran")
            return Order(total=3)
        @unspool.tool
        def opaque():
            print("opaque ran")
            return object()
        print(repr(typed()), type(opaque()).__name__)
    """)
    bench.run()
    again = bench.replay()
    assert again.stdout == "opaque ran\nOrder(total=3) object\n"
    assert "with their side effects: opaque\n" in again.stderr


def test_an_edited_time_or_uuid_is_not_taken_for_the_recorded_one(bench):
    bench.provider.script = lambda s: (
        Reply(s.results[0]) if s.results else Reply(calls=[("ask", {})])
    )
    bench.write_agent("""
        import datetime, uuid
        def ask(): return {"at": datetime.datetime.now().isoformat(), "id": str(uuid.uuid4())}
        print(loop([user("When?")], [ask]))
    """)
    bench.run()
    earlier = time.strftime("%Y-%m-%dT%H:%M:07", time.localtime(time.time() - 7200))
    for key, value in (("at", earlier), ("id", "0b1e5c0e-58d1-4f0a-9d53-2f6f1d7c9a10")):
        edited = bench.rerun("--at", 3, "--result", f'/{key}="{value}"')
        assert (json.loads(edited.stdout)[key], edited.paid) == (value, 1)


def test_a_pointer_edit_keeps_this_runs_ids_and_masked_values(bench):
    bench.provider.script = lambda s: Reply("ok") if s.results else Reply(calls=[("ask", {})])
    bench.write_agent("""
        import uuid
        print(ticket := str(uuid.uuid4()))
        def ask(): return {"ticket": ticket, "email": "ann@example.test", "pin": 1, "total": 4999}
        loop([user("How much?")], [ask])
    """)
    bench.run("--mask", "email", "--mask", "pin")
    edited = bench.rerun("--at", 3, "--result", "/total=49.99", "--result", '/pin="new-pin"')
    assert json.loads(bench.provider.seen[-1].results[0]) == {
        "ticket": edited.stdout.strip(),
        "email": "ann@example.test",
        "pin": "new-pin",
        "total": 49.99,
    }
    assert not re.search("ann@|new-pin", edited.log.read_text())
    assert bench.replay(log=edited.log).counts == (2, 1, 0)


def test_a_pointer_leads_into_the_repr_of_a_dict_but_of_no_other_object(bench):
    bench.provider.script = lambda s: (
        Reply(s.results[0]) if s.results else Reply(calls=[("ask", {}), ("ask_more", {})])
    )
    bench.write_agent("""
        def ask(): return str({"total": 4999, "paid": False, "note": None})
        def ask_more(): return "Order(total=4999)"
        print(loop([user("How much?")], [ask, ask_more]))
    """)
    bench.run()
    edited = bench.rerun("--at", 3, "--result", "/total=49.99")
    assert edited.stdout == "{'total': 49.99, 'paid': False, 'note': None}\n"
    assert bench.cli("check", bench.log, "--never", "result:/total > 100").returncode == 1
    refused = bench.rerun("--at", 4, "--result", "/total=49.99", status=2)
    assert ("the result is not JSON" in refused.stderr, refused.paid) == (True, 0)


def test_a_pointer_that_the_result_lacks_is_named_before_the_run(bench):
    bench.run()
    assert "the result has no /totl" in bench.rerun("--at", 3, "--result", "/totl=1").stderr


@pytest.mark.parametrize(
    ("edit", "named"),
    [(("--at", 3, "--result", "/total=49"), "result"), (("--system-prompt", "Rule."), "system")],
)
def test_a_replay_says_when_an_inherited_edit_stands_in_for_a_fix(bench, edit, named):
    bench.write_agent("""
        def get_order(order): return {"total": 49 if "FIXED" in os.environ else 4999}
        loop([system(os.environ.get("PROMPT", "Old.")), user("Refund.")], [get_order, refund])
    """)
    bench.run()
    log, fix = bench.rerun(*edit).log, {"FIXED": "1"} if named == "result" else {"PROMPT": "Rule."}
    unfixed, fixed = bench.replay(log=log), bench.replay(log=log, env=fix)
    assert (unfixed.counts, f"its edit to the {named}" in unfixed.stderr) == ((3, 1, 0), True)
    assert (fixed.counts, "its edit" in fixed.stderr) == ((3, 0, 0), False)
    bench.replay("--no-edits", log=log, status=1)
    bench.replay("--no-edits", log=log, env=fix)


def test_runs_that_book_other_dates_are_other_outcomes(bench):
    days = itertools.cycle(["2027-09-15", "2031-01-02"])
    bench.provider.script = lambda s: (
        Reply(f"Booked {s.calls[0][1]['day']}")
        if s.results
        else Reply(calls=[("book", {"day": next(days)})])
    )
    bench.write_agent("""
        def book(day): return "ok"
        loop([user("Book a day.")], [book])
    """)
    bench.run()
    told = bench.rerun("--live", "--times", 2).stderr
    assert "2 runs, 2 outcomes" in told
    assert "1× Booked 2027-09-15" in told and "1× Booked 2031-01-02" in told


def test_a_date_follows_the_time_zone_of_its_own_run():
    in_tokyo, in_london = Clock(NOON + 18000, NOON + 18000, 32400), Clock(*[NOON + 18005] * 2, 0)
    assert Correspondence().pairs(["2026-12-30"], ["2026-12-29"], in_tokyo, in_london) is not None
