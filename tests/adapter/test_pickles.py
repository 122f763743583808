"""The reader of pickles gives their data, and never does what they say."""

import collections
import contextlib
import dataclasses
import datetime
import enum
import json
import pickle
import random
import sys

import pytest

from support import canonical
from unspool.adapter.pickles import read_pickle
from unspool.errors import BadRecord

SHARED = {"twice": [1.5, None]}
DATA = {
    "numbers": [0, 1, -1, 255, 70_000, 2**70, True, False, 1.0],
    "texts": ["", "日本\n語", "x" * 300, "\udcb2"],
    "tuples": [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)],
    "memo": [SHARED, SHARED, *([n] for n in range(300)), SHARED],
    "keys": {1: "a", None: "b", 2.5: "c"},
    "ordered": collections.OrderedDict(a=collections.OrderedDict()),
    "default": collections.defaultdict(list, a=[1]),
}


class Deck(enum.StrEnum):
    UPPER = "upper"


@dataclasses.dataclass
class Seat:
    deck: Deck


@pytest.mark.parametrize("protocol", range(6))
def test_data_reads_as_json_would_give_it(protocol):
    found = read_pickle(pickle.dumps(DATA, protocol))
    assert canonical(found) == canonical(json.loads(json.dumps(DATA)))


def test_objects_are_their_fields_or_opaque():
    value = [Seat(Deck.UPPER), {3}, b"hi", datetime.date(2026, 1, 2), print]
    assert read_pickle(pickle.dumps(value, 5)) == [
        {"deck": "upper"},
        [3],
        "aGk=",
        {"$opaque": "datetime.date"},
        {"$opaque": "builtins.print"},
    ]


def test_a_module_that_it_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "named_in_pickle.py").write_text("def make(): return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert read_pickle(b"cnamed_in_pickle\nmake\n)R.") == {"$opaque": "named_in_pickle.make"}
    assert "named_in_pickle" not in sys.modules


def test_a_value_that_holds_itself_or_multiplies_is_refused():
    loop, doubled = [], []
    loop.append(loop)
    for _ in range(60):
        doubled = [doubled, doubled]
    with pytest.raises(BadRecord, match="holds itself"):
        read_pickle(pickle.dumps(loop))
    with pytest.raises(BadRecord, match="expands past the limit"):
        read_pickle(pickle.dumps(doubled))


def test_damaged_bytes_give_json_or_a_bad_record():
    chance, read = random.Random(2), 0
    for _ in range(3000):
        value = [Seat(Deck.UPPER), SHARED, SHARED, DATA["tuples"], DATA["keys"], {1}]
        data = bytearray(pickle.dumps(value, chance.randrange(6)))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([*data, chance.randrange(256)])
        with contextlib.suppress(BadRecord):
            read += bool(json.dumps(read_pickle(bytes(data))))
    assert 0 < read < 3000
