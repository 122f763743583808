import pytest

from unspool.values.printed import parse_printed


@pytest.mark.parametrize("value", [{"a": [1, 2.5, True, None]}, ["it's", {"b": "\n"}], [[False]]])
def test_the_repr_of_data_is_read(value):
    assert parse_printed(repr(value)) == value


@pytest.mark.parametrize(
    "text",
    [
        *(
            "{'a': (1, 2)}",
            "{1: 'a'}",
            "{'a', 'b'}",
            "[b'a']",
            "[1j]",
            "[f'{a}']",
            "['a'], ['b']",
            "{'a': print('run')}",
        ),
        *("['a' 'b", "['\0']", "[" * 5000 + "'a'" + "]" * 5000, "[" + "-" * 50_000 + "1]"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_any_other_text_stays_text(text):
    assert parse_printed(text) is text
