"""Files rebuilt from logs, held against real files and real `git apply`."""

import difflib
import os
import random
import subprocess

import pytest

import unspool
from file_sessions import PROJECT, SESSION, Session
from support import append_lines, json_rows, run_cli, write_lines
from unspool.analysis.files.content import Line, numbered
from unspool.analysis.files.diffs import net_diffs, patch_of
from unspool.analysis.files.history import FileHistory, file_history
from unspool.analysis.files.matching import matching_lines, split_lines
from unspool.analysis.files.paths import full_path, in_project, short_names
from unspool.analysis.files.shell import reach_of
from unspool.slices import finish

ROUNDS = int(os.environ.get("UNSPOOL_FUZZ_ROUNDS", "25"))
NAMES = ["a.py", "src/a.py", "with space.txt", "döner/菜单.md", 'odd"\\name\t.txt']
TEN = "".join(f"line {number}\n" for number in range(1, 11))


def opened(session, folder):
    return unspool.open(session.save(folder)).timeline(SESSION)


def tracked(session, folder, name):
    return file_history(opened(session, folder)).named(name)


def known_lines(state):
    return {at: row.text for at, row in numbered(state.content or ()) if type(row) is Line}


def applied(patch, files, folder):
    """The files after real `git apply`."""
    folder.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    done = subprocess.run(["git", "apply"], cwd=folder, input=patch, capture_output=True)
    assert done.returncode == 0, (done.stderr, patch)
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in paths}


class Rollout:
    """A Codex rollout, whose patches have line numbers and can delete and move files."""

    def __init__(self):
        self.lines = []
        self._add("session_meta", id="0199aaaa-0000-7000-8000-000000000001", cwd=PROJECT)

    def _add(self, kind, **payload):
        self.lines.append({"timestamp": "2026-03-02T09:00:00Z", "type": kind, "payload": payload})

    def change(self, name, **change):
        changes, call = {f"{PROJECT}/{name}": change}, f"inner-{len(self.lines)}"
        self._add("event_msg", type="patch_apply_end", call_id=call, success=True, changes=changes)
        return len(self.lines) - 1

    def update(self, name, old, new, context=1, **keys):
        rows = list(difflib.unified_diff(split_lines(old), split_lines(new), n=context))[2:]
        ended = (
            row if row[-1] == "\n" else f"{row}\n\\ No newline at end of file\n" for row in rows
        )
        return self.change(name, type="update", unified_diff="".join(ended), **keys)

    def save(self, folder):
        return write_lines(folder / "rollout.jsonl", self.lines)


def some_text(rng, most=30):
    ending = rng.choice(["\n", "\n", "\r\n"])
    choices = ["", "}", "  é\f", "-- x"]
    rows = [
        rng.choice(choices) if rng.random() < 0.3 else f"v{rng.randrange(10**6)} = 1"
        for _ in range(rng.randrange(most))
    ]
    return ending.join(rows) + rng.choice([ending, ending, ""]) * bool(rows)


def claude_step(rng, session, disk, name):
    text, roll = disk.get(name), rng.random()
    before = text if rng.random() < 0.4 else None
    if text is None or roll < 0.1:
        disk[name] = some_text(rng)
        return session.write(name, disk[name], is_new=text is None, before=before)
    if roll < 0.25:
        return session.read(name, text)
    if roll < 0.45:
        return session.read(name, text, rng.randint(1, text.count("\n") + 1), rng.randint(1, 15))
    if roll < 0.53:
        disk[name] = rng.choice([text, some_text(rng), "# header\n" + text])
        return session.run(f"./rewrite '{name}'")
    start = rng.randrange(len(text) + 1)
    old, new = text[start : start + rng.randint(1, 30)], some_text(rng, 4) or "x"
    if not old:
        return session.edit(name, "missing", new, error=True)
    disk[name] = text.replace(old, new)
    return session.edit(name, old, new, before=before, everywhere=text.find(old) != text.rfind(old))


def codex_step(rng, rollout, disk, name):
    text, roll = disk.get(name), rng.random()
    if text is None:
        disk[name] = some_text(rng)
        return rollout.change(name, type="add", content=disk[name])
    if roll < 0.12:
        return rollout.change(name, type="delete", content=disk.pop(name))
    rows = split_lines(text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(rows) + 1)
        rows[at : at + rng.randrange(3)] = [some_text(rng, 4)]
    disk[name] = "".join(rows)
    return rollout.update(name, text, disk[name], rng.choice([1, 3]))


@pytest.mark.parametrize(("log", "act"), [(Session, claude_step), (Rollout, codex_step)])
def test_random_work_is_never_shown_wrongly_and_its_patches_apply(log, act, tmp_path):
    trusts, patched = set(), 0
    for seed in range(ROUNDS):
        rng, session, folder = random.Random(seed), log(), tmp_path / str(seed)
        folder.mkdir()
        disk = {name: some_text(rng, 60) for name in NAMES if rng.random() < 0.7}
        disks = {0: dict(disk)}
        for _ in range(40):
            step = act(rng, session, disk, rng.choice(NAMES))
            disks[step] = dict(disk)
        timeline = unspool.open(session.save(folder)).timeline()
        history = file_history(timeline)
        for file in history.files.values():
            for step, files in disks.items():
                state, real = file.at(step), files.get(history.name_of(file))
                trusts.add(state.trust)
                if state.trust == "exact":
                    assert state.text == real, (seed, step, file.path)
                elif state.trust == "partial":
                    lines = dict(enumerate(split_lines(real), 1))
                    for at, text in known_lines(state).items():
                        assert lines[at] in (text, text + "\n"), (seed, step, file.path)
        for trial in range(3):
            first, last = rng.sample(sorted(disks), 2)
            diffs = net_diffs(timeline, first, last)
            left_out = {each.path for each in diffs if each.left_out}
            result = disks[first]
            if patch := patch_of(diffs):
                result = applied(patch.encode(), result, folder / f"repo{trial}")
                patched += len(diffs) - len(left_out)
            for name in map(history.name_of, history.files.values()):
                wanted = disks[first if name in left_out else last].get(name)
                assert result.get(name) == wanted, (seed, first, last, name)
    assert {"exact", "partial"} <= trusts
    assert patched > 2 * ROUNDS


def test_each_line_keeps_the_step_that_wrote_it(tmp_path):
    session = Session()
    read = session.read("a.py", "one\ntwo\nthree\n")
    edit = session.edit("a.py", "one\ntwo", "one\n2")
    session.run("black a.py")
    again = session.read("a.py", "# new\none\n2\nthree\n")
    state = tracked(session, tmp_path, "a.py").at(again)
    authors = [(row.author.step, row.author.wrote) for row in state.content]
    assert authors == [(again, False), (read, False), (edit, True), (read, False)]


def test_a_later_read_completes_the_versions_before_it(tmp_path):
    session = Session()
    session.read("a.py", TEN, 3, 3)
    edit = session.edit("a.py", "line 4\n", "four\n4\n")
    assert tracked(session, tmp_path, "a.py").at(edit).trust == "partial"
    session.read("a.py", TEN.replace("line 4\n", "four\n4\n"))
    assert tracked(session, tmp_path, "a.py").at(0).text == TEN


def test_a_command_casts_doubt_until_the_file_is_seen_again(tmp_path):
    session = Session()
    session.write("a.py", TEN)
    harmless = session.run("cat a.py | grep line && git diff a.py 2>&1")
    command = session.run("sed -i s/line/row/ a.py")
    file = tracked(session, tmp_path, "a.py")
    assert file.at(harmless).text == TEN
    assert (file.at(command).trust, file.at(command).text) == ("unknown", None)
    assert f"step {command} ran `sed -i" in file.at(command).reason
    session.read("a.py", TEN.replace("line", "row"))
    assert tracked(session, tmp_path, "a.py").at(command).text == TEN.replace("line", "row")


def test_an_mcp_tool_that_changes_a_file_casts_doubt(tmp_path):
    session = Session()
    session.write("a.py", TEN)
    read = session.result(session.call("mcp__text_editor__read_file", path=f"{PROJECT}/a.py"))
    other = session.result(session.call("mcp__disk__write_file", path="b.py", content="a.py"))
    wrote = session.result(session.call("mcp__disk__write_file", path=f"{PROJECT}/a.py"))
    file = tracked(session, tmp_path, "a.py")
    assert [file.at(step).trust for step in (read, other, wrote)] == ["exact", "exact", "unknown"]


def test_a_change_that_the_log_missed_is_found_out(tmp_path):
    session = Session()
    wrote = session.write("a.py", "one\n")
    between = session.run("make")
    edit = session.edit("a.py", "two", "2", before="one\ntwo\n")
    file = tracked(session, tmp_path, "a.py")
    texts = [file.at(step).text for step in (wrote, between, edit - 1, edit)]
    assert texts == ["one\n", None, "one\ntwo\n", "one\n2\n"]


@pytest.mark.parametrize(
    ("command", "doubts"),
    [
        ("echo x > src/cart.py", True),
        ("cd src && python fix.py ./cart.py", True),
        ("sed -i s/a/b/ src/*.py", True),
        ("sed -n 1,5p -i src/cart.py", True),
        ("rm src/{cart,till}.py", True),
        ("rm -rf src/", True),
        ("ruff format .", True),
        ("ruff check --fix", True),
        ("git ls-files | xargs sed -i s/a/b/", True),
        ("grep -rl old | xargs wc -l", False),
        ("git stash", True),
        ("git reset --hard HEAD~1", True),
        ("git checkout main", True),
        ("cat $(./fix src/cart.py)", True),
        ("git checkout -b mend", False),
        ("sed -n '1,20p' src/cart.py", False),
        ("grep 'a > b' src/cart.py 2>/dev/null", False),
        ("git add src/cart.py && git commit -m 'Mend cart.py'", False),
        ("cd /srv/bakery && rm old_cart.py", False),
        ("npm test", False),
        ("find . -name '*.py' | xargs wc -l | sort -rn | head", False),
        ("find . -name '*.py' -exec wc -l {} + | sort", False),
        ("find . -name '*.py' -exec sed -i s/a/b/ {} +", True),
        ("find src -name '*.py' -delete", True),
        ("sort -o src/cart.py list", True),
    ],
)
def test_which_commands_cast_doubt(command, doubts):
    reach = reach_of(command)
    assert bool(reach and reach.covers("/srv/bakery/src/cart.py")) == doubts


def test_a_rewind_does_not_undo_a_file(tmp_path):
    session = Session()
    session.write("a.py", "one\n")
    shared = session.say("Written")
    tip = session.tip
    session.prompt("Change it")
    session.edit("a.py", "one", "two")
    session.say("Changed")
    session.tip = tip
    session.prompt("No, leave it")
    session.say("Left")
    file = tracked(session, tmp_path, "a.py")
    assert file.at(shared).text == "one\n"
    assert file.at(shared + 1).trust == "unknown"
    assert "rewound" in file.at(shared + 1).reason


def test_a_sub_agents_edits_count_and_lead_to_its_own_steps(tmp_path):
    session = Session()
    wrote = session.write("a.py", "one\ntwo\n")
    child, call = session.sub_agent("a1")
    inner = child.edit("a.py", "two", "2")
    done = session.result(call)
    file = tracked(session, tmp_path, "a.py")
    assert (file.at(wrote).text, file.at(done).text) == ("one\ntwo\n", "one\n2\n")
    author = file.at(done).content[1].author
    assert (author.timeline.id, author.step) == ("a1", inner)


def test_an_agent_that_works_at_the_same_time_casts_doubt(tmp_path):
    session = Session()
    first, second = session.sub_agent("a1")[0], session.sub_agent("a2")[0]
    wrote = first.write("a.py", "one\n")
    second.edit("a.py", "one", "two")
    end = first.say("Done")
    file = file_history(unspool.open(session.save(tmp_path)).timeline("a1")).named("a.py")
    assert (file.at(wrote).trust, file.at(end).trust) == ("exact", "unknown")


def test_a_damaged_record_casts_doubt(tmp_path):
    session = Session()
    session.write("a.py", "one\n")
    session.edit("a.py", "one", "two")
    session.say("Done")
    path = session.save(tmp_path)
    rows = path.read_text().split("\n")
    rows[4] = rows[4][:80]
    path.write_text("\n".join(rows))
    timeline = unspool.open(path).timeline()
    assert file_history(timeline).named("a.py").at(timeline.last_step).trust == "unknown"


def test_an_update_replays_only_what_is_new(tmp_path, follow):
    session = Session()
    for number in range(50):
        session.write(f"{number}.txt", "old\n")
    path = session.save(tmp_path)
    following, count = follow(path), len(session.lines)
    timeline = following.workspace.catalog.choose(SESSION)
    history = FileHistory(timeline)
    finish(history.update())
    kept, edit = history.named("7.txt"), session.edit("7.txt", "old", "new")
    append_lines(path, session.lines[count:])
    following.until(lambda: timeline.last_step == edit)
    timeline.at(count)
    replayed = timeline.history.replayed_records
    finish(history.update())
    assert kept.at(edit).text == "new\n"
    assert timeline.history.replayed_records - replayed == 2


def test_a_moved_file_is_deleted_and_created(tmp_path):
    rollout = Rollout()
    added = rollout.change("a.py", type="add", content=TEN)
    changed = TEN.replace("line 5", "five")
    moved = rollout.update("a.py", TEN, changed, move_path=f"{PROJECT}/b.py")
    patch = patch_of(net_diffs(unspool.open(rollout.save(tmp_path)).timeline(), added, moved))
    assert applied(patch.encode(), {"a.py": TEN}, tmp_path / "repo") == {"b.py": changed}


def test_long_texts_are_matched_without_the_quadratic_matcher():
    old = [f"{number}\n" for number in range(20_000)]
    new = [line if number % 100 else "changed\n" for number, line in enumerate(old)]
    assert matching_lines(old, new) == [(at, at) for at in range(20_000) if at % 100]


def test_paths():
    assert short_names(["/p/a/x.py", "/p/b/x.py", "/p/y.py"]) == {
        "/p/a/x.py": "a/x.py",
        "/p/b/x.py": "b/x.py",
        "/p/y.py": "y.py",
    }
    assert in_project("c:\\work", full_path("c:\\work", "src\\a.py")) == "src/a.py"
    assert in_project("/srv/bakery", full_path("/srv/bakery", "../bakery2/a.py")) is None


# The command


def test_the_command_lists_and_prints_files(tmp_path):
    session = Session()
    wrote = session.write("src/a.py", "one \r\n\ttwo")
    session.edit("src/a.py", "two", "2\r\nthree")
    session.read("b.py", TEN, 4, 2)
    session.edit("c.py", "x", "y\nz")
    path = session.save(tmp_path)
    rows = json_rows(run_cli("files", path, "--json"))
    assert [[row[key] for key in ("name", "added", "removed", "net", "trust")] for row in rows] == [
        ["b.py", 0, 0, True, "partial"],
        ["c.py", 2, 1, False, "unknown"],
        ["src/a.py", 3, 0, True, "exact"],
    ]
    assert run_cli("files", path, "a.py", "--at", wrote, encoding=None).stdout == b"one \r\n\ttwo"
    partial = run_cli("files", path, "b.py")
    assert partial.stdout.startswith("[not in the log: 3 lines]\nline 4\nline 5\n[not in the log")
    assert "b.py is partial" in partial.stderr
    unknown = run_cli("files", path, "c.py")
    assert (unknown.returncode, unknown.stdout) == (1, "")
    missing = run_cli("files", path, path)
    assert (missing.stdout, "touches no file named" in missing.stderr) == ("", True)


def test_the_commands_patch_applies_and_names_what_it_leaves_out(tmp_path):
    session = Session()
    session.edit("für dich.txt", "b", "B", before="a\r\nb\r\nc")
    session.write("empty", "")
    session.edit("unread.py", "x", "y")
    for name in ("/srv/other/x.py", "../up.py", ".git/hooks/pre-commit"):
        session.write(name, "x\n")
    done = run_cli("files", session.save(tmp_path), "--patch", encoding=None)
    after = applied(done.stdout, {"für dich.txt": "a\r\nb\r\nc"}, tmp_path / "repo")
    assert after == {"für dich.txt": "a\r\nB\r\nc", "empty": ""}
    for name in ("unread.py", "/srv/other/x.py", "/srv/up.py", ".git/hooks/pre-commit"):
        assert f"{name} is left out" in done.stderr.decode()
