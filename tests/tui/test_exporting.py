"""Handing a finding over, with real keys."""

import shlex
import subprocess

import pytest

from findings import KEY, overcharged_trip, said, write_log
from piloting import debugger
from unspool.errors import Refusal
from unspool.sources.url import DatabaseUrl
from unspool.workspace.log import open_log
from unspool_tui.controls.exporting import opening_command


@pytest.fixture
def trip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    return overcharged_trip(tmp_path / "logs" / "it's a trip.jsonl")


async def test_export_a_finding(trip, tmp_path):
    async with debugger(trip, at="4") as user:
        await user.answer("m", "cents")
        await user.press("X")
        assert "around the marks, with 1 mark" in user.prose
        assert "the values of api_key, password" in user.prose
        assert "best effort" in user.prose
        await user.choose("Blame and why")
        await user.press("ctrl+u", *"/total", "enter", "v")
        assert "Step 4:** cents" in user.prose
        await user.press("escape", "ctrl+s")
        await user.sees("Exported to")
    report = (tmp_path / "trip-of-steps-1-7.md").read_text()
    assert "> **Note:** cents" in report
    assert "## Blame `/total`" in report
    assert "hotels result /price = 48213" in report
    assert KEY not in report


async def test_an_exported_log_opens_elsewhere_with_its_marks(trip, tmp_path, monkeypatch):
    async with debugger(trip, at="7") as user:
        await user.answer("m", "declined here")
        await user.press("X", "enter", "enter")
        assert "Step 4 is its step 1" in user.prose
        await user.press("ctrl+s")
    monkeypatch.setenv("HOME", str(tmp_path / "other"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "other" / "data"))
    (received,) = tmp_path.glob("*.jsonl")
    async with debugger(received) as user:
        await user.press("M")
        assert "declined here" in user.prose
        await user.press("enter")
        await user.is_at(4)
        await user.press("M", "d")
    async with debugger(received) as user:
        await user.press("M")
        assert "declined here" not in user.prose


async def test_the_dialog_overwrites_nothing(trip):
    before = trip.read_bytes()
    async with debugger(trip) as user:
        await user.press("X")
        assert "this turn" in user.prose
        await user.choose("Save as")
        await user.press("ctrl+u", *"logs/it's a trip.jsonl", "enter")
        await user.sees("never overwritten")
    assert trip.read_bytes() == before


async def test_a_key_copies_the_command_that_opens_the_step(trip):
    async with debugger(trip, at="4") as user:
        await user.press("ctrl+y")
        words = shlex.split(user.app.clipboard)
    assert words == ["unspool", str(trip), "--thread", "trip", "--at", "4"]


def test_the_command_is_safe_to_paste(tmp_path):
    name = "a'; echo $(x) \\ !\n\x1b[201~é"
    timeline = open_log(write_log(tmp_path / "a.jsonl", said("user", "hi"), id=name)).timeline()
    command = opening_command(timeline, 1)
    assert command.isprintable()
    script = 'unspool() { printf %s "$3"; }; ' + command
    assert subprocess.check_output(["bash", "-c", script]).decode() == name
    timeline.file = DatabaseUrl("postgresql://me:hunter2@localhost/agents")
    assert opening_command(timeline, 1).startswith("unspool postgresql://me@localhost/agents ")
    timeline.file = "-"
    with pytest.raises(Refusal, match="came from a pipe"):
        opening_command(timeline, 1)
