"""Blame of an object or array looks only at the parts that each step wrote."""

import pytest

import unspool
from histories import random_history, small_keyframes
from support import canonical, header, patch, put, run_cli, write_lines
from unspool.analysis import blame
from unspool.values.editor import Editor
from unspool.values.pointer import lookup
from unspool.values.types import MISSING


def text_of(value):
    return None if value is MISSING else canonical(value)


@pytest.mark.parametrize("seed", range(24))
def test_the_changed_parts_are_those_of_a_plain_replay(tmp_path, monkeypatch, seed):
    small_keyframes(monkeypatch, [3, 1000][seed % 2])
    monkeypatch.setattr(blame, "_SHORT_GAP", [0, 2, 50][seed % 3])
    states, _ = random_history(tmp_path / "log.jsonl", seed)
    history = unspool.open(tmp_path / "log.jsonl").timeline().history
    for path in [(), ("a",), ("a", "0"), ("b",), ("b", "c"), ("a/b~c",)]:
        values = [text_of(lookup(state, path)) for state in states]
        found = {step: parts for step, parts in blame.parts_changed(history, path) if parts}
        assert list(found) == [at for at in range(1, len(states)) if values[at] != values[at - 1]]
        for step, parts in found.items():
            for part, *sides in parts:
                expected = [lookup(states[at], part) for at in (step - 1, step)]
                assert list(map(text_of, sides)) == list(map(text_of, expected))


@pytest.mark.parametrize("pointer", ["/data/by_id/k{}", "/data/list/-"])
def test_a_growing_value_is_not_copied_or_compared_at_each_step(tmp_path, monkeypatch, pointer):
    lines = [put(pointer.format(step), step) for step in range(3000)]
    path = write_lines(
        tmp_path / "log", [header(state={"data": {"by_id": {}, "list": []}}), *lines]
    )
    history, copied, own = unspool.open(path).timeline().history, [], Editor.own

    def counting(editor, container, key):
        copied.append(len(container[key]) * (id(container[key]) not in editor.owned))
        return own(editor, container, key)

    monkeypatch.setattr(Editor, "own", counting)
    sides = [parts[0][1:] for _, parts in blame.parts_changed(history, ["data"])]
    assert sides == [(MISSING, step) for step in range(3000)]
    assert sum(copied) < 5 * 3000


def test_text_blame_names_the_part_that_changed(tmp_path):
    both = patch(*put("/cart/a", 2)["ops"], *put("/cart/b", 3)["ops"])
    lines = [header(), put("/cart", {}), put("/cart/a", 1), put("/cart/a", 1), both]
    shown = run_cli("blame", write_lines(tmp_path / "log.jsonl", lines), "/cart").stdout
    assert [" ".join(line.split()) for line in shown.splitlines()] == [
        "1 patch (missing) → {}",
        "2 patch /cart/a: (missing) → 1",
        "4 patch /cart/a: 1 → 2, and 1 more",
    ]
