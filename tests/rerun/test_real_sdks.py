"""Each real SDK records, replays for nothing, and pays only for the calls after an edit."""

import importlib.util
import os
import shutil
import sys

import pytest

from proxied import AGENTS
from support import json_rows

CLIENTS = [
    ("openai", "openai_chat", "whole"),
    ("openai", "openai_chat", "stream"),
    ("openai", "openai_chained", "stream"),
    ("anthropic", "anthropic", "whole"),
    ("anthropic", "anthropic", "stream"),
    ("agents", "openai_agents", "stream"),
    ("langchain_openai", "langchain", "stream"),
    ("pydantic_ai", "pydantic_ai", "whole"),
    ("pydantic_ai", "pydantic_ai", "stream"),
]


@pytest.mark.parametrize(("package", "client", "mode"), CLIENTS)
def test_a_python_agent(bench, monkeypatch, package, client, mode):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    monkeypatch.setenv("URL_IN_THE_CODE", bench.provider.url)
    bench.command = [sys.executable, str(AGENTS / "sdk_agent.py"), client, mode]
    record_replay_and_edit(bench)


def test_a_node_agent(bench):
    if not (shutil.which("node") and os.environ.get("NODE_AGENT_MODULES")):
        pytest.skip("NODE_AGENT_MODULES does not name a folder with the openai package")
    bench.command = ["node", str(AGENTS / "node_agent.mjs")]
    record_replay_and_edit(bench)


def record_replay_and_edit(bench):
    def answer(result):
        return result.stdout.splitlines()[-1].replace(".0 ", " ")

    recorded = bench.run()
    assert (answer(recorded), recorded.paid) == ("Refunded 4999 for you. [m; Be brief.]", 3)
    rows = json_rows(bench.cli("log", bench.log, "--json"))
    kinds = ["message", "call", "result", "call", "result", "message", "event"]
    assert [row["kind"] for row in rows] == kinds
    (request,) = json_rows(bench.cli("request", bench.log, "--json"))
    assert request["body"] == bench.provider.seen[-1].body
    assert [change["kind"] for change in request["changes"]] == ["added"]

    bench.provider.stored.clear()
    assert answer(bench.replay()) == answer(recorded)
    edits = [
        (("--at", 3, "--result", '{"total": 49.99}'), "Refunded 49.99 for you. [m; Be brief.]", 2),
        (("--at", 2, "--arguments", '{"order": "B-2"}'), "Refunded 12 for you. [m; Be brief.]", 2),
        (("--at", 4, "--answer", "No refund."), "No refund.", 0),
        (
            ("--at", 5, "--system-prompt", "Be kind.", "--model", "big"),
            "Refunded 4999 for you. [big; Be kind.]",
            1,
        ),
    ]
    reruns = [bench.rerun(*options) for options, _, _ in edits]
    assert [(answer(each), each.paid) for each in reruns] == [each[1:] for each in edits]
    assert answer(bench.replay(log=reruns[0].log)) == answer(reruns[0])
    assert bench.provider.refusals == []
