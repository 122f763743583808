"""Values that break log viewers and JSON tools, through the view, the diff and a fork."""

import json

import pytest
from rich.cells import cell_len

import unspool
from piloting import debugger
from support import as_lines, header, json_rows, put, run_cli, say, write_lines
from unspool.values.codec import dumps
from unspool_tui.drawing.lines import padded, wrap


def snapshots(path, *states):
    lines = (f'{{"type":"snapshot","state":{state}}}\n' for state in states)
    path.write_text(as_lines([header()]) + "".join(lines))
    return path


@pytest.mark.parametrize(
    "value",
    [
        "9007199254740993",
        "18446744073709551616",
        "9" * 5000,
        "NaN",
        "-Infinity",
        r'"a\udcb2b \ud83d"',
        "[" * 300 + "1" + "]" * 300,
    ],
    ids=lambda value: value[:12],
)
@pytest.mark.thorough
def test_a_value_survives_exactly_in_state_diff_and_every_fork_that_can_hold_it(tmp_path, value):
    path = snapshots(tmp_path / "t.jsonl", f'{{"x":{value}}}', f'{{"x":{value}}}')
    assert run_cli("state", path, "/x", "--json").stdout == value + "\n"
    assert f'"value":{value}' in run_cli("diff", path, "--to", "1", "--json").stdout
    assert run_cli("diff", path, "--from", "1", "--json").stdout == "[]\n"
    assert len(run_cli("blame", path, "/x", "--json").stdout.splitlines()) == 1
    run_cli("fork", path, "--set", "/y=1", "--out", tmp_path / "f.jsonl")
    assert (
        dumps(unspool.open(tmp_path / "f.jsonl").timeline().at("end").state)
        == f'{{"x":{value},"y":1}}'
    )


def test_a_number_too_large_for_a_float_is_infinity_and_not_null(tmp_path):
    assert run_cli("state", snapshots(tmp_path / "t", '{"z":1e999}'), "/z").stdout == "Infinity\n"


def test_diff_and_blame_see_types_at_every_depth(tmp_path):
    path = snapshots(tmp_path / "t.jsonl", '{"a":[1]}', '{"a":[true]}', '{"a":[1.0]}')
    assert (
        json.dumps([row["after"] for row in json_rows(run_cli("blame", path, "/a", "--json"))])
        == "[[1], [true], [1.0]]"
    )
    assert run_cli("diff", path, "--from", "1", "--to", "2").stdout == "~ /a/0 1 → true\n"


def test_a_patch_never_half_applies_and_odd_keys_are_addressable(tmp_path):
    ops = [
        {"op": "add", "path": "/ok", "value": 1},
        {"op": "replace", "path": "/plan/x", "value": 2},
    ]
    lines = [header(), {"type": "patch", "ops": ops}, put("/a~1b~0c", 3)]
    timeline = unspool.open(write_lines(tmp_path / "t.jsonl", lines)).timeline()
    assert (timeline.at(2).state, timeline.at(2).value("/a~1b~0c"), timeline.at(2).trust) == (
        {"a/b~c": 3},
        3,
        "uncertain",
    )
    assert "op 2 of 2 (replace /plan/x): /plan does not exist" in timeline.step(1).error


@pytest.mark.parametrize(
    "command", ["threads", "log", "state", "messages", "status", "diff", "check", "fork"]
)
@pytest.mark.parametrize("as_json", [[], ["--json"]], ids=["text", "json"])
def test_controls_are_never_printed_raw(tmp_path, command, as_json):
    hostile = "\x1b]0;hi\x07\x9b2J\u202e\udcb2"
    failed = {"type": "event", "event": hostile, "error": hostile, "model": hostile}
    lines = [
        header(hostile),
        put(f"/{hostile}", hostile, source=hostile),
        say("user", hostile),
        failed,
    ]
    result = run_cli(command, write_lines(tmp_path / "\x1b.jsonl", lines), *as_json)
    assert result.returncode == 0
    assert not set("\x1b\x07\x9b\u202e") & set(result.stdout + result.stderr)


@pytest.mark.parametrize("text", ["[/x]", "[/", "a [b"])
async def test_markup_is_shown_as_it_is(tmp_path, text):
    lines = [header(text, {text: text}), say("user", text, source=text)]
    async with debugger(write_lines(tmp_path / "a [b.jsonl", lines)) as user:
        assert f"a [b.jsonl › {text}" in user.header and f'{text} "{text}"' in user.pane("state")
        await user.press("3", "y", "b")
        await user.sees(f"Blame /{text.replace('/', '~1')}")


async def test_a_lone_surrogate_is_drawn_and_copied_as_an_escape(tmp_path):
    async with debugger(snapshots(tmp_path / "t.jsonl", r'{"t":"a\udcb2b"}')) as user:
        await user.press("3", "y")
        assert r'"a\udcb2b"' in user.pane("state") and user.app.clipboard == r"a\udcb2b"


@pytest.mark.thorough
async def test_a_huge_line_is_clipped_and_opens_in_full(tmp_path):
    text = "word " * 400_000 + "THE END"
    async with debugger(
        write_lines(tmp_path / "t.jsonl", [header(), say("user", text), put("/t", text)])
    ) as user:
        await user.press("4", "]", "3", "]", "[")
        assert "THE END" not in user.screen
        await user.press("enter", "G")
        await user.sees("THE END")


async def test_the_part_of_two_long_strings_that_differs_is_shown(tmp_path):
    before, after = ("lorem ipsum " * 41 + f"{word} end" for word in ("apples", "pears"))
    path = write_lines(tmp_path / "t.jsonl", [header(state={"t": before}), put("/t", after)])
    assert "pears" in run_cli("diff", path).stdout
    async with debugger(path, size=(80, 24)) as user:
        assert "pears" in user.pane("detail")
        await user.press("]")
        assert "[-apples-]{+pears+}" in "".join(user.pane("state").replace("│", "").split())


async def test_a_deep_value_opens_and_diffs_on_screen(tmp_path):
    deep = ("[" * 900 + f"{number}" + "]" * 900 for number in (1, 2))
    async with debugger(snapshots(tmp_path / "t.jsonl", *deep)) as user:
        await user.press("3", "/", "2", "enter", "v", "G", "escape", "]", "b")
        await user.sees("1 → 2")


@pytest.mark.parametrize(
    ("text", "width", "shown"),
    [
        ("日本語のログ", 6, "日本 …"),
        ("日本語のログ", 7, "日本語…"),
        ("e\u0301e\u0301e\u0301x", 3, "e\u0301e\u0301…"),
        ("👩‍👩‍👧👩‍👩‍👧", 3, "👩‍👩‍👧…"),
    ],
)
def test_text_is_cut_between_graphemes_and_padded(text, width, shown):
    assert "".join(piece for piece, _ in padded([(text, "text")], width)) == shown


def test_wrapping_loses_nothing_and_never_overflows():
    text = "日本語のログ " * 9 + "x" * 50 + "\nnext line e\u0301 👩‍👩‍👧 " * 3
    for width in range(8, 40):
        rows = ["".join(piece for piece, _ in row) for row in wrap(text, width)]
        assert max(map(cell_len, rows)) <= width
        assert "".join("".join(rows).split()) == "".join(text.split())
