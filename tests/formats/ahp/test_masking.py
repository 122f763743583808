import json

import pytest

import unspool
from formats.ahp.script import CHAT, ROOT, connected
from support import as_lines
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.replay.step import description_of

TOKEN = "s3cret-bearer-value"
URL = "https://agent.example.com"
SHAPES = [
    {"channel": ROOT, "resource": URL, "token": TOKEN},
    [{"resource": URL, "token": TOKEN}],
    [URL, TOKEN],
]


def everything_shown_and_written(log, folder):
    seen = [repr(log.problems)]
    for number, timeline in enumerate(log.timelines.values()):
        seen += [repr((step.record, description_of(step), step.error)) for step in timeline.steps()]
        seen += [repr((timeline.at().state, timeline.at().messages))]
        seen += [plan_fork(timeline, ForkRequest(out=folder / f"{number}.out")).save().read_text()]
    return "\n".join(seen)


@pytest.mark.parametrize("params", SHAPES)
def test_a_token_is_masked_there_and_wherever_it_is_repeated(tmp_path, params):
    script = connected()
    script.line("c2s", id=9, method="authenticate", params=params)
    script.line("s2c", id=9, error={"code": -32007, "message": f"{TOKEN} has expired"})
    script.start("t", "Show the environment")
    script.call("t", "c", "env")
    script.result("t", "c", f"AUTH={TOKEN}")
    log = script.open(tmp_path)
    shown = everything_shown_and_written(log, tmp_path)
    assert TOKEN not in shown
    assert URL in shown and "<redacted> has expired" in shown
    assert log.timeline(CHAT).at().messages[-1].content == "AUTH=<redacted>"


@pytest.mark.parametrize("params", SHAPES)
@pytest.mark.parametrize("kept", [-5, 0, 4])
def test_a_token_is_masked_in_a_damaged_line(tmp_path, params, kept):
    script = connected()
    line = json.dumps({"id": 9, "method": "authenticate", "params": params, "_ahpLog": {}})
    torn = line[: line.index(TOKEN) + len(TOKEN) + kept]
    path = tmp_path / "log.jsonl"
    path.write_text(as_lines(script.lines[:4]) + torn + "\n" + as_lines(script.lines[4:]))
    log = unspool.open(path)
    assert {each.line for each in log.problems} == {5}
    assert TOKEN[:6] not in everything_shown_and_written(log, tmp_path)
