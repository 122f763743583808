"""The manual's examples run, and give what it says that they give."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import unspool
from generate import key_list
from support import FIXTURES, ROOT
from unspool.adapter import ThreadView
from unspool.formats import FORMAT_NAMES
from unspool.formats.unspool_log.copies import start_of, step_lines
from unspool_demos import DEMOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def pages_with(language, marker):
    pages = [page for page in PAGES if any(marker in code for code in blocks(page, language))]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pages_with("console", "$ ")
def test_shell_examples(page, tmp_path):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for example in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        command, _, expected = example.partition("\n")
        output = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {command}"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            encoding="utf-8",
        ).stdout
        pattern = ".*".join(map(re.escape, expected.split("…")))
        assert re.fullmatch(pattern, output, re.S), f"{command}\n{output}"


@pages_with("python", "import ")
def test_python_examples(page, tmp_path):
    # A block that imports nothing is a line to put in the user's own program.
    for code in (code for code in blocks(page, "python") if "import " in code):
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", text, re.M)
        ]
        assert not anchor or anchor in headings, (target, anchor)


def test_the_key_list_is_the_action_table():
    assert key_list.PAGE.read_text(encoding="utf-8") == key_list.page()


def test_every_format_has_a_row_in_the_readme():
    assert all(f"| [{name}](docs/" in PAGES[0].read_text(encoding="utf-8") for name in FORMAT_NAMES)


def test_the_schema_takes_the_example_and_all_that_unspool_writes(tmp_path):
    validator = jsonschema.Draft202012Validator(
        json.loads((ROOT / "docs" / "log-format.schema.json").read_text())
    )
    [example] = blocks(ROOT / "docs" / "log-format.md", "jsonl")
    (tmp_path / "example.jsonl").write_text(example)
    assert unspool.open(tmp_path / "example.jsonl").timeline().at("end").state == {"budget": 540}
    lines = [
        json.loads(line)
        for line in (example + DEMOS["order"].bundled_path.read_text()).splitlines()
    ]
    for thread in map(ThreadView, unspool.open(FIXTURES).timelines.values()):
        lines += [start_of(thread, "copy"), *step_lines(thread, 1, thread.last)]
    for line in lines:
        validator.validate(line)
    assert not validator.is_valid({"type": "patch", "ops": [{"op": "add", "path": "/a"}]})


def test_the_pytest_example_passes_on_a_recording_and_fails_on_another(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (example,) = (it for it in blocks(ROOT / "docs" / "rerun.md", "python") if "def test_" in it)
    (tmp_path / "test_agent.py").write_text(example)
    recording = DEMOS["refund"].bundled_path.read_text()
    for text, status in ((recording, 0), (recording.replace("leaks", "hisses"), 1)):
        (tmp_path / "run.jsonl").write_text(text)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status
