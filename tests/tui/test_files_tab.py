"""The Files tab and a file's dialog, driven with real keys."""

import pytest

from file_sessions import Session
from piloting import debugger
from support import append_lines

PRICES = "def price(loaves):\n    return loaves * 3\n"


@pytest.fixture
def session():
    session = Session()
    session.read("shop/prices.py", PRICES)  # Step 3.
    session.edit("shop/prices.py", "* 3", "* 30")  # Step 5.
    session.edit("shop/prices.py", "def price", "# In cents.\ndef price")  # Step 7.
    session.write("tests/prices.py", "assert \x1b[31m[bold]x\n")  # Step 9.
    session.run("sed -i s/x/y/ tests/check.sh")
    session.say("Done")
    return session


async def open_tab(user):
    await user.press("end", "3")
    while user.app.debugger.box.view.title != "Files":
        await user.press("]")
    await user.sees("prices.py")


async def test_read_a_file_as_it_was_before_an_edit(session, tmp_path):
    async with debugger(session.save(tmp_path), size=(80, 24)) as user:
        await open_tab(user)
        assert "+2 -1" in user.selected("state")
        await user.press("enter")
        assert "exact" in user.screen and "# In cents." in user.screen
        await user.press("left")
        assert "loaves * 30" in user.screen and "# In cents." not in user.screen
        await user.press("left")
        assert "shop/prices.py · step 4" in user.screen
        assert "loaves * 3 " in user.screen and "Before its first edit" in user.screen
        await user.press("left")
        assert "no earlier edit" in user.screen
        await user.press("right", "e")
        assert "-     return loaves * 3 " in user.screen
        assert "+     return loaves * 30" in user.screen


async def test_a_line_leads_to_its_step_and_back(session, tmp_path):
    async with debugger(session.save(tmp_path)) as user:
        await open_tab(user)
        await user.press("enter")
        await user.choose("loaves * 30")
        await user.is_at(5)
        await user.press("ctrl+o")
        await user.sees("shop/prices.py · step 12")
        assert any("▌" in line and "loaves * 30" in line for line in user.lines)
        await user.press("d")
        await user.choose("loaves * 3 ")
        await user.is_at(5)


async def test_the_net_diff_from_a_pin_is_saved_and_overwrites_nothing(
    session, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text("mine")
    async with debugger(session.save(tmp_path)) as user:
        await user.answer(":", "5")
        await user.press("d")
        await open_tab(user)
        assert "+1 -0" in user.selected("state")
        await user.press("enter", "d")
        assert "+ # In cents." in user.screen and "since the pinned step 5" in user.screen
        await user.press("w", "end", "ctrl+u", *"mine", "enter")
        assert "never overwritten" in user.screen
        await user.press("escape", "w", "enter")
        await user.sees("Saved a patch of 2 files")
    patch = (tmp_path / "steps-5-12.patch").read_text()
    assert "+# In cents.\n" in patch and "-    return" not in patch
    assert (tmp_path / "mine").read_text() == "mine"


async def test_file_text_stays_text_and_doubt_arrives_live(session, tmp_path):
    path, count = session.save(tmp_path), len(session.lines)
    async with debugger(path) as user:
        await open_tab(user)
        await user.press("down", "enter")
        assert "assert ␛[31m[bold]x" in user.screen
        await user.press("escape")
        step = session.run("rm tests/prices.py")
        append_lines(path, session.lines[count:])
        await user.until(lambda: user.app.debugger.session.cursor.last == step)
        await user.press("end")
        await user.until(lambda: "unknown" in user.selected("state"))
        await user.press("enter")
        assert "ran `rm tests/prices.py`" in user.screen and "as last known" in user.screen


async def test_a_hidden_tab_reads_no_files(session, tmp_path, monkeypatch):
    from unspool.analysis.files.history import FileHistory

    updates, update = [], FileHistory.update
    monkeypatch.setattr(FileHistory, "update", lambda self: updates.append(1) or update(self))
    async with debugger(session.save(tmp_path)) as user:
        await user.press("home", "right", "end")
        assert not updates
        await open_tab(user)
        opening = len(updates)
        await user.press("left", "left", "home")
        assert len(updates) == opening > 0
