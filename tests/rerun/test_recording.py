"""`unspool run`: what reaches the log, and what never does."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading

import jsonschema
import pytest
import trustme

import unspool
from proxied import Bench
from scripted_provider import KEY, Provider, Reply, refund_script
from support import ROOT, UNSPOOL, json_rows, wait_until


def echo(seen):
    return Reply(f"You said: {seen.asked[-1]}")


def summaries(path, thread=None):
    return [(it.kind, it.summary) for it in unspool.open(path).timeline(thread).steps()]


def test_the_agents_streams_and_status_are_its_own(bench):
    bench.write_agent("""
        print(complete([user(input())])["content"])
        print("on stderr", file=sys.stderr)
        sys.exit(7)
    """)
    bench.provider.script = echo
    result = bench.run(input="hello\n", status=7)
    assert result.stdout == "You said: hello\n"
    assert result.stderr.startswith("on stderr\nunspool: 0 replayed, 0 edited, 1 live")
    run = unspool.open(bench.log).timeline().at().run
    assert (run.status, run.total_tokens, run.model) == ("Failed", 110, "m")
    assert bench.log.stat().st_mode & 0o777 == 0o600


def test_every_request_is_rebuilt_and_every_line_fits_the_schema(bench):
    bench.write_agent("""
        odd = {"$text": [0, "/content"], "$$text": "long " * 20, "n": 2**70, "s": "\\ud800é"}
        blocks = [{"type": "text", "text": f"block {n} " * 20} for n in range(2)]
        messages = [system("rules " * 30), {"role": "user", "content": blocks, "odd": odd}]
        loop(messages)
    """)
    bench.run()
    for step, seen in zip([2, 4, 6], bench.provider.seen, strict=True):
        printed = bench.cli("request", bench.log, "--at", step).stdout
        assert json.dumps(json.loads(printed)) == json.dumps(seen.body)
    text = bench.log.read_text()
    assert (text.count("rules " * 30), text.count("block 1 " * 20)) == (2, 1)
    schema = json.loads((ROOT / "docs" / "log-format.schema.json").read_text())
    for line in text.splitlines():
        jsonschema.validate(json.loads(line), schema)


def test_a_growing_history_is_stored_once(bench):
    bench.provider.script = lambda seen: Reply(f"{len(seen.turns)} " + "word " * 200)
    bench.write_agent("""
        import datetime
        messages = []
        for turn in range(250):
            messages.append(user(f"{turn} " + "text " * 200))
            messages.append(complete([system(f"It is {datetime.datetime.now()}"), *messages]))
        print(len(json.dumps(messages)))
    """)
    distinct = int(bench.run().stdout)
    assert bench.log.stat().st_size < 2 * distinct
    assert len(unspool.open(bench.log).timeline().at().messages) == 500
    assert json.loads(bench.cli("request", bench.log).stdout) == bench.provider.seen[-1].body


def test_no_key_is_stored_even_where_it_is_quoted(bench):
    wrong, gateway = "a-wrong-key-from-a-vault", "gateway-pass-123"
    bench.write_agent(f"""
        os.environ["OPENAI_API_KEY"] = {wrong!r}
        complete([user("my key is " + {KEY!r})])
    """)
    bench.command += ["--api-key", "inline-secret-1", f"https://me:{gateway}@x.test/?token=abc123"]
    result = bench.run(status=1)
    assert f"Incorrect API key: Bearer {wrong}" in result.stderr
    stored = bench.log.read_text()
    assert "Incorrect API key: Bearer [masked]" in stored
    assert [it for it in (KEY, wrong, gateway, "inline-secret-1", "abc123") if it in stored] == []


def test_masked_values_stay_masked_and_are_never_served(bench):
    def script(seen):
        if not seen.results:
            return Reply(calls=[("get_order", {"order": "A-1"})])
        return (
            Reply(calls=[("pay", {"card": "4111-2222"})]) if seen.results[1:] == [] else Reply("ok")
        )

    bench.provider.script = script
    bench.write_agent("""
        def get_order(order): return {"name": "Ada Byron", "card": "4111-2222"}
        def pay(card): return "paid" if card == "4111-2222" else sys.exit("a masked card")
        print(loop([system("Use card=4111-2222"), user("Pay.")], [get_order, pay]))
    """)
    bench.run("--mask", "card", "--mask", "name")
    assert "4111" not in bench.log.read_text()
    assert "Ada" not in bench.log.read_text()
    assert summaries(bench.log)[3] == ("call", 'pay(card="[masked]")')
    assert "has masked values, so it is never served" in bench.replay(status=1).stderr
    again = bench.rerun()
    assert (again.stdout, again.counts[0]) == ("ok\n", 1)
    assert "4111" not in again.log.read_text()


def test_tls_needs_a_trusted_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    bench = Bench(tmp_path, Provider(context=context))
    assert "is not trusted; name its authority in SSL_CERT_FILE" in bench.run(status=1).stderr
    bench.log.unlink()
    assert bench.run(env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).paid == 3
    bench.provider.close()


def test_a_stream_is_passed_on_as_it_comes_and_replayed_in_the_same_pieces(bench):
    def before_event(number):
        if number == 2:
            wait_until((bench.folder / "got-first").exists)

    bench.provider.script = lambda seen: Reply("one two three four", before_event=before_event)
    bench.write_agent("""
        for line in post({"messages": [user("Count.")], "stream": True}):
            if line.startswith(b"data: {"):
                if text := json.loads(line[6:])["choices"][0]["delta"].get("content"):
                    open("got-first", "w").close()
                    print(text)
    """)
    assert bench.run().stdout == bench.replay().stdout == "one t\nwo th\nree f\nour\n"


def test_429s_and_broken_streams_are_logged_and_skipped_on_replay(bench):
    replies = [Reply("slow down", status=429), Reply("Half of it", break_after=2), Reply("Whole")]
    bench.provider.script = lambda seen: replies.pop(0)
    bench.write_agent("""
        import http.client
        for attempt in range(3):
            try:
                data = post({"messages": [user("Go.")], "stream": True}).read()
                break
            except (urllib.error.HTTPError, http.client.IncompleteRead) as error:
                print(type(error).__name__)
        print(b"Whole" in data)
    """)
    assert bench.run().stdout == "HTTPError\nIncompleteRead\nTrue\n"
    assert [kind for kind, _ in summaries(bench.log)] == [
        "message",
        "error",
        "error",
        "message",
        "event",
    ]
    (row,) = json_rows(bench.cli("request", bench.log, "--json"))
    assert (row["step"], row["retries"], row["changes"]) == (4, 2, [])
    assert bench.replay().stdout == "True\n"


def test_a_refusal_that_the_agent_handled_is_replayed(bench):
    bench.provider.script = lambda s: (
        Reply("too long", status=400) if "long" in s.asked else echo(s)
    )
    bench.write_agent("""
        try:
            complete([user("long")])
        except SystemExit as error:
            print(error, complete([user("short")])["content"])
    """)
    assert bench.run().stdout == bench.replay().stdout
    assert bench.rerun().counts == (1, 0, 1)


def test_parallel_nested_and_one_shot_calls_become_threads(bench):
    together = threading.Barrier(2)

    def script(seen):
        if seen.system == "Judge.":
            return Reply("fine")
        if seen.results:
            return Reply(f"Done with {seen.asked[0]}")
        if seen.system == "Lead.":
            return Reply(calls=[("delegate", {"task": "Find the hotel in Porto"})])
        if seen.system == "Work.":
            together.wait(60)
        return Reply(calls=[("get_order", {"order": seen.asked[0]})])

    bench.provider.script = script
    bench.write_agent("""
        from concurrent.futures import ThreadPoolExecutor
        def delegate(task): return loop([system("Help."), user(task)])
        loop([system("Lead."), user("Plan.")], [delegate])
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: loop([system("Work."), user(name)]), "ab"))
        for number in range(20):
            complete([system("Judge."), user(f"item {number}")])
    """)
    bench.run()
    rows = json_rows(bench.cli("threads", bench.log, "--json"))
    found = sorted((row["title"], row["parent"], row["steps"], row["status"]) for row in rows[1:])
    assert found == [
        ("Find the hotel in Porto", "run", 5, "Completed"),
        ("a", None, 5, "Completed"),
        ("b", None, 5, "Completed"),
        ("item 0", None, 41, "Completed"),
    ]
    assert unspool.open(bench.log).timeline().at().messages[-1].content == "Done with Plan."
    assert bench.replay().counts == (28, 0, 0)
    assert unspool.open(bench.rerun().log).timeline().id == "rerun1"


def test_the_agents_own_recorder_joins_the_log(bench):
    bench.write_agent("""
        import unspool
        state = {"total": None, "token": "hidden-1"}
        with unspool.Recorder("own.jsonl", state=state) as rec:
            def get_order(order):
                state["total"] = 4999
                rec.state(state, source="get_order")
                rec.message("user", "doubled")
                rec.usage(5, 5)
                rec.sync()
                return state
            loop([user("Refund order A-1.")], [get_order, refund])
    """)
    bench.run("--mask", "token")
    assert not (bench.folder / "own.jsonl").exists()
    kinds = ["snapshot", "message", "call", "patch", "result", "call", "result", "message", "event"]
    assert [kind for kind, _ in summaries(bench.log)] == kinds
    end = unspool.open(bench.log).timeline().at()
    assert (end.state, end.trust) == ({"total": 4999, "token": "[masked]"}, "exact")
    assert end.run.total_tokens == 330
    assert bench.replay().counts == (3, 0, 0)


def test_the_hook_leaves_the_environment_and_an_own_sitecustomize_alone(bench):
    (bench.folder / "site").mkdir()
    (bench.folder / "site" / "sitecustomize.py").write_text("MINE = 'ran'")
    bench.write_agent("""
        import sitecustomize, subprocess
        print(sitecustomize.MINE, os.environ["OPENAI_BASE_URL"], "OPENAI_API_BASE" in os.environ)
        print(subprocess.getoutput("echo $OPENAI_BASE_URL") == os.environ["OPENAI_BASE_URL"])
    """)
    result = bench.run(env={"PYTHONPATH": str(bench.folder / "site")})
    assert result.stdout == f"ran {bench.provider.url}/v1 False\nFalse\n"
    assert "no model call was seen" in result.stderr
    assert "--via env" in result.stderr


def test_variables_alone_do_too_and_a_web_proxy_does_not_take_the_calls(bench):
    nobody = {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": "localhost"}
    url = bench.provider.url.replace("127.0.0.1", "localhost")
    options = ("--via", "env", "--upstream", f"openai={url}/v1")
    assert bench.run(*options, env=nobody | {"OPENAI_BASE_URL": None}).paid == 3
    assert bench.replay(env=nobody | {"OPENAI_BASE_URL": None}).counts == (3, 0, 0)


def test_a_key_is_not_sent_past_a_gateway_that_dot_env_names(bench):
    (bench.folder / ".env").write_text(f"OPENAI_BASE_URL={bench.provider.url}/v1\n")
    # Were the guard to fail, the call would still go no further than this closed port.
    env = {"OPENAI_BASE_URL": None, "HTTPS_PROXY": "http://127.0.0.1:9"}
    result = bench.run("--via", "env", env=env, status=1)
    assert ".env sets OPENAI_BASE_URL" in result.stderr
    assert "--upstream openai=URL" in result.stderr


def test_other_endpoints_are_counted_and_a_wrong_token_gets_nothing(bench):
    bench.write_agent("""
        base = os.environ["OPENAI_BASE_URL"]
        try:
            post({"messages": []}, base=base.replace(base.split("/")[3], "0" * 32))
        except urllib.error.HTTPError as error:
            print(error.code)
        post({"input": "x"}, "/embeddings")
    """)
    result = bench.run("--via", "env")
    assert (result.stdout, bench.provider.others) == ("404\n", ["/v1/embeddings"])
    assert "not recorded, so `replay` refuses them: POST /embeddings (1)" in result.stderr
    assert "POST /embeddings is not a call that is recorded" in bench.replay(status=1).stderr


def test_a_log_that_cannot_be_written_does_not_break_the_agent(bench):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    result = bench.run(preexec_fn=limit, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert result.stdout.startswith("Refunded 4999")
    assert "cannot be replayed: some lines could not be written" in result.stderr
    assert "cannot be replayed" in bench.replay(status=2).stderr


def test_an_existing_file_and_a_missing_program_are_refused_at_once(bench):
    bench.log.write_text("mine")
    assert "never overwrites" in bench.run(status=2).stderr
    assert bench.log.read_text() == "mine"
    bench.log.unlink()
    bench.command = ["no-such-agent"]
    assert "no-such-agent: cannot be started: no such program" in bench.run(status=2).stderr
    assert not bench.log.exists()


def is_running(process_id):
    try:
        with open(f"/proc/{process_id}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")
@pytest.mark.parametrize(
    ("victim", "number", "status", "ending"),
    [
        ("proxy", signal.SIGINT, 130, "Cancelled"),
        ("proxy", signal.SIGTERM, 143, "Cancelled"),
        ("proxy", signal.SIGKILL, -9, "CallingModel"),
        ("agent", signal.SIGKILL, 137, "Failed"),
    ],
)
def test_a_signal_leaves_a_readable_log_and_no_process(bench, victim, number, status, ending):
    released = threading.Event()
    bench.provider.script = lambda seen: (seen.results and released.wait(60), refund_script(seen))[
        1
    ]
    bench.write_agent("""
        import subprocess
        helper = subprocess.Popen(["sleep", "600"])
        print(os.getpid(), helper.pid, flush=True)
        loop([user("Refund order A-1.")])
    """)
    with subprocess.Popen(
        [*UNSPOOL, "run", "--out", bench.log, "--", *bench.command],
        cwd=bench.folder,
        env=bench.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as proxy:
        agent, helper = map(int, proxy.stdout.readline().split())
        wait_until(lambda: len(bench.provider.seen) == 2)
        os.kill(proxy.pid if victim == "proxy" else agent, number)
        assert proxy.wait(60) == status
    wait_until(lambda: not (is_running(agent) or is_running(helper)))
    released.set()
    log = unspool.open(bench.log)
    assert (log.problems, log.timeline().at().run.status) == ([], ending)
    assert [kind for kind, _ in summaries(bench.log)][:3] == ["message", "call", "result"]


def test_a_key_that_only_a_header_gives_away_leaves_the_stored_command(bench):
    bench.provider.script = echo
    bench.write_agent("""
        os.environ["OPENAI_API_KEY"] = sys.argv[1]
        try: complete([user("hi")])
        except SystemExit: pass
    """)
    bench.command.append("gw0123456789abcdef")
    bench.run()
    assert "gw0123" not in bench.log.read_text()
    assert json.loads(bench.log.read_text().splitlines()[0])["run"]["command"][-1] == "[masked]"
    assert not unspool.open(bench.log).problems


def test_conversations_that_share_a_preamble_are_threads_of_their_own(bench):
    bench.write_agent("""
        for order in ("A-1", "B-2"):
            loop([system("Be brief."), user("You work for the shop."), user(f"Refund {order}.")])
    """)
    bench.run()
    threads = unspool.open(bench.log).timelines.values()
    assert [len(each.at().messages) for each in threads] == [7, 7]


def test_a_reply_that_equals_an_example_does_not_continue_the_conversation(bench):
    bench.provider.script = lambda seen: Reply("good")
    bench.write_agent("""
        examples = [user("Tasty."), {"role": "assistant", "content": "good"}]
        for review in ("Lovely.", "Fine."):
            complete([*examples, user(review)], tools=[{"name": "rate"}])
    """)
    bench.run()
    threads = unspool.open(bench.log).timelines.values()
    assert [each.at().messages[2].content for each in threads] == ["Lovely.", "Fine."]


@pytest.mark.parametrize("said", ["", "Passing on."])
def test_a_handoff_that_retells_the_history_stays_in_its_thread(bench, said):
    bench.provider.script = lambda s: (
        Reply("Done.") if s.system else Reply(said, [("transfer", {})])
    )
    bench.write_agent("""
        reply = complete([user("Help me.")], tools=[{"name": "transfer"}])
        retold = reply["content"] or f"So far: {json.dumps(reply)}"
        complete([system("Bill."), {"role": "assistant", "content": retold}])
    """)
    bench.run()
    assert list(unspool.open(bench.log).timelines) == ["run"]


def test_the_keys_of_mcp_servers_in_a_body_are_not_stored(bench):
    bench.provider.script = echo
    bench.write_agent("""
        key = os.environ["MCP"]
        tool = {"type": "mcp", "authorization": f"a{key}", "headers": {"X-Api-Key": f"b{key}"}}
        tool["server_url"] = f"https://mcp.test/sse?token=c{key}"
        post({"input": "Hi.", "tools": [tool]}, "/responses").read()
        server = {"type": "url", "url": "https://mcp.test", "authorization_token": f"d{key}"}
        post({"messages": [user("Hi.")], "mcp_servers": [server]}, "/messages").read()
    """)
    bench.run(env={"MCP": "first-secret"})
    assert bench.provider.seen[0].body["tools"][0]["authorization"] == "afirst-secret"
    assert "first-secret" not in bench.log.read_text()
    assert bench.replay(env={"MCP": "other-secret"}).counts == (2, 0, 0)


def test_what_the_agents_recorder_masks_is_masked_in_its_messages_too(bench):
    bench.write_agent("""
        import unspool
        def get_order(order): return {"total": 4999, "pin": "zq-7781"}
        with unspool.Recorder("own.jsonl", mask=["pin"]):
            loop([user("Refund order A-1.")], [get_order, refund])
    """)
    bench.run()
    assert "zq-7781" not in bench.log.read_text() and "[masked]" in bench.log.read_text()
    assert bench.replay().counts == (3, 0, 0)


def test_a_write_leads_to_its_tools_result_though_that_is_logged_after_it(bench):
    bench.write_agent("""
        import unspool
        with unspool.Recorder("own.jsonl", state={}) as rec:
            def get_order(order):
                rec.state({"due": 4999})
                return {"total": 4999}
            loop([user("Refund order A-1.")], [get_order, refund])
    """)
    bench.run()
    last = unspool.why(unspool.open(bench.log).timeline(), "/due")[-1]
    assert (last.origin, last.pointer) == ("tool", "/total")


def test_a_program_that_is_given_a_copy_of_the_environment_is_recorded(bench):
    bench.write_agent("""
        import subprocess, plain_agent
        child = [sys.executable, "-I", plain_agent.__file__]  # No hook, as in other languages.
        subprocess.run(child, env={**os.environ, "MORE": "1"}, check=True)
        subprocess.run(["true"], env=os.environb, check=True)
    """)
    assert bench.run().counts == (0, 0, 3)
    assert bench.replay().counts == (3, 0, 0)


def test_a_history_that_is_replaced_by_a_summary_stays_in_its_thread(bench):
    bench.provider.script = lambda seen: Reply(f"Re: {seen.asked[-1]}")
    bench.write_agent("""
        history = [system("Chat.")]
        for question in ("One?", "Two?"):
            history.append(user(question))
            history.append(complete(history))
        complete([history[0], user("Summary: two questions."), user("Three?")])
    """)
    bench.run()
    assert list(unspool.open(bench.log).timelines) == ["run"]
    (row,) = json_rows(bench.cli("request", bench.log, "--json"))
    assert sum(each["kind"] in ("dropped", "rewritten") for each in row["changes"]) == 4


def test_tasks_that_each_open_like_a_summary_are_threads_of_their_own(bench):
    bench.write_agent("""
        for ticket in ("login fails", "card declined"):
            loop([system("Help."), user(f"Summary: {ticket}")])
    """)
    bench.run()
    assert len(unspool.open(bench.log).timelines) == 2
