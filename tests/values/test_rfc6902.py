import json

import pytest

import unspool
from support import canonical, header, patch, write_lines
from unspool import Thread, TrackedPatch, UnspoolError


def enabled_cases(upstream):
    files = (upstream / "json-patch" / name for name in ("tests.json", "spec_tests.json"))
    cases = [case for file in files for case in json.loads(file.read_text())]
    return [case for case in cases if "doc" in case and not case.get("disabled")]


def test_every_upstream_case_on_a_timeline(upstream, tmp_path):
    cases = enabled_cases(upstream)
    assert len(cases) == 108
    for case in cases:
        lines = [{**header(), "state": case["doc"]}, {"type": "patch", "ops": case["patch"]}]
        frame = unspool.open(write_lines(tmp_path / "case.jsonl", lines)).timeline().at(1)
        fails = "error" in case
        assert canonical(frame.state) == canonical(case["doc" if fails else "expected"]), case
        assert frame.trust == ("uncertain" if fails else "exact"), case


def test_every_upstream_case_on_a_thread_value(upstream):
    for case in enabled_cases(upstream):
        thread = Thread.with_initial_state("t", case["doc"]).with_patch(TrackedPatch(case["patch"]))
        if "error" in case:
            with pytest.raises(UnspoolError):
                thread.rebuild_state()
        else:
            assert canonical(thread.rebuild_state()) == canonical(case["expected"]), case


@pytest.mark.parametrize(
    ("found", "wanted", "passes"),
    [(1, 1.0, True), ([1], [True], False), (0, False, False), ({"a": None}, {}, False)],
)
def test_the_test_op_equates_only_numbers(tmp_path, found, wanted, passes):
    lines = [header(state={"x": found}), patch({"op": "test", "path": "/x", "value": wanted})]
    step = unspool.open(write_lines(tmp_path / "t.jsonl", lines)).timeline().step(1)
    assert step.kind == ("patch" if passes else "error")
