"""The `Thread` value on tirea's files, with no samples from outside the project."""

import json

import pytest

from formats.tirea.builders import setting
from support import FIXTURES, canonical
from unspool import Thread
from unspool.errors import PatchError

FILES = sorted((FIXTURES / "tirea").glob("*.json"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_json_comes_back_without_loss(path):
    value = Thread.from_json(path.read_bytes())
    assert canonical(value.to_json()) == canonical(json.loads(path.read_bytes()))


def test_replay_stops_at_the_first_patch_that_fails():
    value = Thread.from_json((FIXTURES / "tirea" / "library.json").read_bytes())
    assert canonical(value.replay_to(1)) == canonical(
        {
            "cart": ["Atlas of Moss"],
            "rooms": ["east"],
            "shelves": {"E4": "Tide Tables"},
            "shelved": 1,
            "minutes_left": 27.5,
        }
    )
    for attempt in (lambda: value.replay_to(3), value.rebuild_state, value.snapshot):
        with pytest.raises(PatchError, match=r"patch 2 .* path not found: \$\.fines") as raised:
            attempt()
        assert (raised.value.kind, raised.value.op_index) == ("path_not_found", 1)


def test_each_patch_is_read_in_its_own_dialect():
    value = Thread.with_initial_state("t", {"a": [5, 0]}).with_patches(
        [[{"op": "remove", "path": ["a"], "value": 0}], [{"op": "remove", "path": "/a/0"}]]
    )
    assert (value.replay_to(0), value.replay_to(1)) == ({"a": [5]}, {"a": []})
    with pytest.raises(PatchError, match="'path' must be a list") as raised:
        value.with_patch([setting("a", 1) | {"path": "/a"}]).rebuild_state()
    assert raised.value.kind == "parse"
