import operator
import random

import pytest

import unspool
from histories import MISSING, paths_in, pointer, random_history, small_keyframes, value_at
from support import canonical
from unspool.analysis.blame import changes_of
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.values import types

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@pytest.fixture(params=range(12))
def case(request, tmp_path, monkeypatch):
    small_keyframes(monkeypatch, [2, 9, 1000][request.param % 3])
    states, _ = random_history(tmp_path / "log.jsonl", 1000 + request.param)
    paths = sorted({path for state in states for path in paths_in(state)})
    chosen = [(), ("a",), *random.Random(request.param).sample(paths, min(len(paths), 25))]
    return unspool.open(tmp_path / "log.jsonl").timeline().history, states, chosen


def text(value):
    return "missing" if value is MISSING or value is types.MISSING else canonical(value)


def found(history, query):
    return Search(history, parse_query(query)).run()


def named_by(pattern, *states):
    paths = {path for state in states for path in paths_in(state) if len(path) == len(pattern)}
    return [
        p for p in paths if all(want in ("*", key) for want, key in zip(pattern, p, strict=True))
    ]


def with_wildcard(path):
    return [path, *((*path[:at], "*", *path[at + 1 :]) for at in range(len(path)))]


def test_blame(case):
    history, states, paths = case
    for path in paths:
        values = [text(value_at(state, path)) for state in states]
        expected = [
            (step, values[step - 1], values[step])
            for step in range(1, len(states))
            if values[step - 1] != values[step]
        ]
        blamed = [(step, text(old), text(new)) for step, old, new in changes_of(history, path)]
        assert blamed == expected, path


@pytest.mark.thorough
def test_changed_terms(case):
    history, states, paths = case
    for pattern in (each for path in paths[:10] for each in with_wildcard(path)):
        expected = [
            step
            for step in range(1, len(states))
            if any(
                text(value_at(states[step - 1], path)) != text(value_at(states[step], path))
                for path in named_by(pattern, states[step - 1], states[step])
            )
        ]
        assert found(history, f'changed:"{pointer(pattern)}"') == expected, pattern
        others = sorted(set(range(1, len(states))) - set(expected))
        assert found(history, f'-changed:"{pointer(pattern)}"') == others


@pytest.mark.parametrize("sign", ["=", "!=", ">", "<="])
@pytest.mark.thorough
def test_comparisons_match_where_they_become_true(case, sign):
    history, states, paths = case

    def holds(value):
        if sign in ORDERINGS:
            return type(value) in (int, float) and ORDERINGS[sign](value, 1)
        return value is not MISSING and (canonical(value) == "1") == (sign == "=")

    for pattern in (each for path in paths[1:7] for each in with_wildcard(path)):
        expected = [
            step
            for step in range(1, len(states))
            if any(
                holds(value_at(states[step], path)) and not holds(value_at(states[step - 1], path))
                for path in named_by(pattern, states[step])
            )
        ]
        assert found(history, f'"{pointer(pattern)}" {sign} 1') == expected, pattern
