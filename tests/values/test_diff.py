import random

import jsonpatch
import pytest

from histories import random_value
from support import canonical
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff_ops
from unspool.values.text_diff import text_spans


def test_a_diff_applies_as_a_patch_and_is_empty_only_for_equal_values():
    chance = random.Random(1)
    for _ in range(3000):
        before, after = {"x": random_value(chance, 3)}, {"x": random_value(chance, 3)}
        ops = diff_ops(before, after)
        assert canonical(jsonpatch.apply_patch(before, ops)) == canonical(after)
        assert (not ops) == (canonical(before) == canonical(after))


def test_an_inserted_item_is_one_change():
    assert diff_ops([1, 2, 3, 4], [1, 9, 2, 3, 4]) == [{"op": "add", "path": "/1", "value": 9}]


def test_the_spans_of_a_text_diff_spell_both_sides():
    chance = random.Random(2)
    for _ in range(500):
        before, after = ("".join(chance.choices("ab c\n", k=chance.randrange(30))) for _ in "12")
        spans = text_spans(before, after)
        assert "".join(text for side, text in spans if side != "added") == before
        assert "".join(text for side, text in spans if side != "removed") == after


@pytest.mark.parametrize("indent", [None, 2])
def test_values_too_deep_or_long_for_the_standard_writer_round_trip(indent):
    value = {"n": -(10**5000), "e": [], "s": "\udcb2"}
    assert loads(dumps(value, indent)) == value
    deep = inner = []
    for _ in range(5000):
        inner.append(inner := [])
    assert "".join(dumps(deep, indent).split()) == "[" * 5001 + "]" * 5001
