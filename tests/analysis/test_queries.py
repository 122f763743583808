import pytest

import unspool
from support import FIXTURES, append_lines, header, put, say, write_lines
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.errors import QueryError


def found(path, query):
    return Search(unspool.open(path).timeline().history, parse_query(query)).run()


@pytest.mark.parametrize(
    ("query", "steps"),
    [
        ("porto", [1, 3]),
        ('"a night"', [4]),
        ("ribeira kind:patch", [5]),
        ("ribeira -kind:patch", [12, 13]),
        ("replace", []),
        ("540 actor:hotels", [5]),
        ("actor:HOT*", [4, 5]),
        ("tool:hotels", [3, 4, 5]),
        ("tool:book_train -error", [7]),
        ("error", [8]),
        ('"error"', []),
        ("changed:/budget", [5, 10, 12]),
        ("changed:/stays/*/hotel", [5]),
        ("/budget<600", [5, 12]),
        ("/budget = 540.0", []),
        ('/stays ~ "RIBEIRA"', [5]),
        ('/stays/0 = {"nights": 3, "hotel": "Ribeira"} kind:patch', [5]),
    ],
)
def test_terms(query, steps):
    assert found(FIXTURES / "unspool" / "trip.jsonl", query) == steps


@pytest.mark.parametrize(
    ("query", "column", "why"),
    [
        ("", 1, "empty"),
        ("a /x >", 7, "a JSON value must follow >"),
        ("/x = yes", 6, "double quotes"),
        ("/x", 3, "must follow a pointer"),
        ("/x > [1]", 6, "needs a number or a string"),
        ('ok "open', 4, "never closed"),
        ("knd:patch", 1, "is not one of kind:"),
        ("kind:pach", 6, "is not a kind"),
        ("changed:x", 9, "must start with /"),
        ("tool:", 6, "needs a value"),
        ("a - b", 3, "a term must follow -"),
        ("total > 5", 7, "starts with a pointer"),
        ("/x = __import__('os')", 6, "a JSON value"),
    ],
)
def test_a_bad_query_says_where_and_why(query, column, why):
    with pytest.raises(QueryError, match=why) as raised:
        parse_query(query)
    assert raised.value.column == column


@pytest.mark.parametrize(
    ("spelled", "query"),
    [
        (r"caf\u00e9", "CAFÉ"),
        (r"\u0041pple", "apple"),
        (r"a\/b", '"a/b"'),
        ("Straße", "strasse"),
        (r"{\"t\": \"Z\\u00fcrich\"}", "zürich"),
    ],
)
def test_text_is_found_however_json_spells_it(tmp_path, spelled, query):
    path = write_lines(tmp_path / "t.jsonl", [header(), say("user", "other")])
    with path.open("a", encoding="utf-8") as file:
        file.write(f'{{"type":"message","role":"user","content":"{spelled}"}}\n')
    assert found(path, query) == [2]


def test_a_word_split_between_deltas_is_found_where_it_ends(tmp_path):
    lines = [{"type": "RUN_STARTED", "threadId": "t", "runId": "r"}]
    lines += [{"type": "TEXT_MESSAGE_START", "messageId": "m"}]
    lines += [
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m", "delta": d} for d in ("a re", "fu", "nd")
    ]
    assert found(write_lines(tmp_path / "t.jsonl", lines), "refund") == [5]


def test_a_search_keeps_up_with_a_growing_log(tmp_path, follow):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/n", 5)])
    followed = follow(path)
    timeline = followed.log.timeline()
    search = Search(timeline.history, parse_query("/n > 1"))
    assert search.run() == [1]
    append_lines(path, [put("/n", 6), put("/n", 0), put("/n", 2)])
    followed.until(lambda: timeline.last_step == 4)
    assert search.run() == [1, 4]


def test_a_pointer_may_start_with_an_empty_key_and_an_address_is_still_text():
    changed, address = parse_query("changed://a https://a").terms
    assert (changed.path, address.text) == (("", "a"), "https://a")
