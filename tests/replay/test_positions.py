import pytest

import unspool
from support import FIXTURES, header, patch, put, say, write_lines


@pytest.fixture
def trip():
    return unspool.open(FIXTURES / "unspool" / "trip.jsonl").timeline()


@pytest.mark.parametrize(
    ("at", "step"),
    [
        (0, 0),
        ("3", 3),
        ("end", 14),
        ("patch:0", 5),
        ("patch:1", 10),
        ("line:1", 0),
        ("line:7", 6),
        ("line:10", 6),
        ("line:18", 14),
        ("turn:1", 14),
        ("checkpoint:after-hotel", 6),
    ],
)
def test_each_form_of_at(trip, at, step):
    assert trip.at(at).step == step


@pytest.mark.parametrize(
    ("at", "told"),
    [
        (15, "the steps are 0 to 14"),
        (-1, "the steps are 0 to 14"),
        ("patch:2", "the patches are 0 to 1"),
        ("line:19", "the lines are 1 to 18"),
        ("turn:2", "the turns are 1 to 1"),
        ("checkpoint:x", "the checkpoints are after-hotel"),
        ("soon", "use a step number"),
    ],
)
def test_out_of_range_gives_the_range(trip, at, told):
    with pytest.raises(unspool.UnspoolError, match=told):
        trip.at(at)


def test_failed_patches_count_and_named_turns_resolve(tmp_path):
    lines = [header(), say("user", "a", turn="first"), patch({"op": "remove", "path": "/x"})]
    lines += [say("user", "b"), put("/x", 1)]
    timeline = unspool.open(write_lines(tmp_path / "t.jsonl", lines)).timeline()
    assert [timeline.at(at).step for at in ("patch:0", "patch:1", "turn:first", "turn:2")] == [
        2,
        4,
        2,
        4,
    ]
