"""Past a stated limit, input is refused by name, under caps on memory and CPU time."""

import gzip
import resource

import pytest

from support import as_lines, header, json_rows, patch, put, run_cli, write_lines

START = as_lines([header(state={"a": [1]})]).encode()
AFTER = as_lines([put("/after", 1)]).encode()


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (1500 << 20, 1500 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))


def checked(path):
    result = run_cli("check", path, "--json", preexec_fn=capped)
    assert "Traceback" not in result.stderr
    return result


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        (lambda: b"[" * 100_000, "limit of 1,024 levels"),
        (lambda: b'{"type":"snapshot","state":' + b"9" * 200_000 + b"}", "limit of 100,000 digits"),
        (lambda: b'{"t":"' + b"x" * (257 << 20) + b'"}', "limit of 256 MiB"),
    ],
    ids=["nesting", "digits", "line"],
)
def test_one_line_past_a_limit_costs_only_that_line(tmp_path, line, limit):
    path = tmp_path / "t.jsonl"
    path.write_bytes(START + line() + b"\n" + AFTER)
    [problem] = json_rows(checked(path))
    assert (problem["line"], limit in problem["message"]) == (2, True)
    assert run_cli("state", path, "/after", preexec_fn=capped).stdout == "1\n"
    path.unlink()


def test_growth_through_copy_ops(tmp_path):
    doubling = [patch({"op": "copy", "from": "", "path": f"/k{n}"}) for n in range(200)]
    problems = json_rows(checked(write_lines(tmp_path / "t.jsonl", [header(), *doubling])))
    assert 170 < len(problems) < 190
    assert all("limit of 4,000,000 values" in problem["message"] for problem in problems)


def test_copies_that_replace_each_other_never_reach_the_limit(tmp_path):
    backup = patch({"op": "copy", "from": "/big", "path": "/backup"})
    lines = [header(state={"big": list(range(50_000))}), *[backup] * 200]
    assert checked(write_lines(tmp_path / "t.jsonl", lines)).returncode == 0


def test_an_archive_that_expands_without_end(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(START) + gzip.compress(b" " * (64 << 20)) * 100)
    result = checked(tmp_path / "t.gz")
    assert result.returncode != 0
    assert "limit of 500 times its size" in result.stdout + result.stderr
