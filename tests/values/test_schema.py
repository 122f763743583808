import pytest

from unspool.errors import BadRecord
from unspool.values import schema
from unspool.values.fields import present

count = schema.integer_in(range(2**64), "a count")
CRATE = {
    "name": schema.text,
    "jars": count,
    "size": schema.one_of("small", "large"),
    "lid": schema.object_of({"colour": present}),
    "label": schema.nullable(schema.text),
    "tags": schema.omissible(schema.array),
}
SOUND = {"name": "a", "jars": 2**64 - 1, "size": "small", "lid": {"colour": None}}


def test_checked_gives_exactly_the_fields_of_the_schema():
    given = SOUND | {"other": 1, "lid": {"colour": None, "other": 1}}
    assert schema.checked(given, CRATE) == SOUND | {"label": None, "tags": None}


@pytest.mark.parametrize("check", [schema.checked, schema.validate])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({}, "'name' is missing"),
        ([], "what holds 'name' must be an object, not []"),
        (SOUND | {"jars": True}, "'jars' must be a whole number, not true"),
        (SOUND | {"jars": 1.0}, "'jars' must be a whole number, not 1.0"),
        (SOUND | {"jars": -1}, "'jars' must be a count, not -1"),
        (SOUND | {"jars": 2**64}, "'jars' must be a count, not 18446744073709551616"),
        (SOUND | {"size": "tiny"}, "'size' must be one of small, large, not \"tiny\""),
        (SOUND | {"lid": {}}, "'colour' is missing"),
        (SOUND | {"label": 1}, "'label' must be a string, not 1"),
        (SOUND | {"tags": None}, "'tags' must be an array, not null"),
    ],
)
def test_a_fault_names_the_field_and_the_cause(check, record, message):
    with pytest.raises(BadRecord) as raised:
        check(record, CRATE)
    assert str(raised.value) == message


def test_faults_by_key_finds_every_bad_field():
    faults = schema.faults_by_key(SOUND | {"name": 1, "tags": 2, "label": None}, CRATE)
    assert list(faults) == ["name", "tags"]
