"""The debugger on a real server, over a network that stalls and goes down."""

from formats.langgraph.postgres_graphs import chat
from piloting import User, debugger
from unspool.sources.url import DatabaseUrl
from unspool.workspace.server import RECENT_THREADS
from unspool_tui.app import UnspoolApp
from unspool_tui.launch import Launch


def launch(url, **options):
    return Launch([DatabaseUrl(url)], **options)


def threads_read(user):
    timelines = user.app.debugger.session.catalog.timelines
    return [name for name, each in timelines.items() if each.history_so_far.last]


async def test_the_newest_thread_opens_and_others_when_they_are_chosen(database):
    for name in ("first", "second", "third"):
        chat(database, name, f"from {name}")
    async with debugger(launch=launch(database.url)) as user:
        await user.sees("I heard: from third")
        assert threads_read(user) == ["third"] and "first" in user.pane("threads")
        assert f"{database.name} › third" in user.header
        await user.press("1", "down")
        await user.sees("I heard: from second")
        assert threads_read(user) == ["third", "second"]
        chat(database, "second", "more")
        await user.sees("I heard: more")


async def test_a_thread_that_is_not_recent_opens_at_the_step_asked_for(database):
    chat(database, "old", "long ago")
    database.copy_thread("old", RECENT_THREADS + 1)
    async with debugger(launch=launch(database.url, thread="old", at="2")) as user:
        await user.until(lambda: "old › step 2/5" in user.header)
        await user.press("R")
        await user.sees(f"{RECENT_THREADS + 1} runs")
        assert "older ones left out" in user.screen
        assert threads_read(user) == ["old"]


async def test_the_table_reads_the_listed_threads_to_search_or_to_narrow_by_status(database):
    for number in range(6):
        chat(database, f"t{number}", f"parcel {number}")
    async with debugger(launch=launch(database.url)) as user:
        await user.sees("6 runs")
        await user.press(*"completed")
        await user.sees("6 of 6 runs")
    async with debugger(launch=launch(database.url)) as user:
        await user.sees("6 runs")
        assert len(threads_read(user)) <= 1
        await user.answer("ctrl+f", '"heard: parcel 2"')
        await user.sees("1 hit · 6 threads searched")


async def test_keys_work_while_the_server_is_silent_and_while_it_is_gone(database, relay):
    chat(database, "other", "elsewhere")
    chat(database, "t", "hello")
    async with debugger(launch=launch(database.url_at(relay.folder))) as user:
        await user.is_at(5)
        relay.flowing.clear()
        await user.until(relay.holding.is_set)
        await user.press("left", "left")
        await user.is_at(3)
        await user.press("1", "down")
        await user.until(lambda: "other › step 0/0" in user.header)
        await user.sees("waiting for the server")
        await user.press("f")
        assert "has not come from its server yet" in user.screen
        await user.press("up", "2")
        assert relay.holding.is_set() and "t › step 3/5" in user.header

        relay.go_down()
        relay.flowing.set()
        await user.sees("reconnecting")
        await user.press("left")
        await user.is_at(2)
        await user.press("!")
        assert f"Errors in {database.name}" in user.screen and "s3cret" not in user.screen
        await user.press("escape", "end")

        chat(database, "t", "again")
        relay.is_down = False
        await user.sees("I heard: again")
        await user.until(lambda: "reconnecting" not in user.header and "problem" not in user.header)
        assert threads_read(user) == ["t", "other"]


async def test_a_comparison_waits_for_a_thread_without_holding_the_keys(database, relay):
    chat(database, "other", "elsewhere")
    chat(database, "t", "hello")
    async with debugger(launch=launch(database.url_at(relay.folder))) as user:
        await user.is_at(5)
        await user.press("=")
        relay.flowing.clear()
        await user.pilot.press("enter")
        assert "Esc cancels" in user.screen
        await user.press("escape", "left")
        await user.is_at(4)
        relay.flowing.set()
        await user.press("=", "enter")
        await user.sees("elsewhere")


async def test_a_fork_is_made_and_compared_while_the_server_is_silent(database, relay):
    chat(database, "t", "hello")
    async with debugger(launch=launch(database.url_at(relay.folder))) as user:
        await user.is_at(5)
        relay.flowing.clear()
        await user.until(relay.holding.is_set)
        await user.press("left", "left", "f", "ctrl+s")
        await user.sees("SqliteSaver")
        await user.press("escape")
        await user.sees("fork@3")
        await user.press("=")
        await user.sees("Compare")
        assert relay.holding.is_set()


async def test_quitting_does_not_wait_for_a_connection(database, relay):
    relay.flowing.clear()
    app = UnspoolApp(launch(database.url_at(relay.folder)))
    async with app.run_test(size=(140, 40)) as pilot:
        while not relay.holding.is_set():
            await pilot.pause(0.01)
        assert "s3cret" not in User(app, pilot).screen
        await pilot.press("q")
    assert (app.return_code, app.failure, relay.holding.is_set()) == (0, None, True)


async def test_a_wrong_password_ends_the_debugger_with_the_cause(database):
    app = UnspoolApp(launch(database.url_at(None, "not-s3cret")))
    async with app.run_test() as pilot:
        while app.failure is None:
            await pilot.pause(0.01)
    assert app.failure.startswith(f"{database.shown}: ") and "authentication failed" in app.failure


async def test_marks_and_the_recent_list_are_kept_without_the_password(database, private_home):
    chat(database, "t", "hello")
    async with debugger(launch=Launch([])) as user:
        await user.press("o")
        user.app.screen.query_one("Input").value = database.url
        await user.press("enter")
        await user.is_at(5)
        await user.press("left", "m", "enter")
        await user.until(lambda: list(private_home.rglob("preferences.json")))
    stored = [each.read_text() for each in private_home.rglob("*.json")]
    assert [database.shown in each for each in stored] == [True, True]
    assert "s3cret" not in "".join(stored)
    async with debugger(launch=Launch([])) as user:
        await user.sees(database.shown)
    async with debugger(launch=launch(database.url)) as user:
        await user.sees("⚑")
