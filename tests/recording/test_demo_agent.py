import shlex
import subprocess
import sys

import pytest

import unspool
from support import json_rows, run_cli
from unspool_demos import DEMOS, shop

AGENT = [sys.executable, "-m", "unspool_demos.agent"]
ORDER = DEMOS["order"].bundled_path
RIGHT_TOTAL = round(
    sum(n * price for n, price in shop.CATALOGUE.values()) + min(shop.CARRIERS.values()), 2
)


def test_the_bundled_run_is_what_the_agent_does(tmp_path):
    subprocess.run([*AGENT, tmp_path / "run.jsonl"], check=True)
    assert run_cli("compare", ORDER, tmp_path / "run.jsonl").returncode == 0


@pytest.mark.parametrize(
    ("price", "total"), [(24.9, RIGHT_TOTAL), (2490, 5877.65), (25.9, RIGHT_TOTAL + 2)]
)
def test_a_fork_at_the_bug_continues_from_its_own_state(tmp_path, price, total):
    [guilty] = json_rows(run_cli("blame", ORDER, "/cart/items/toner/unit_price", "--json"))
    run_cli(
        *("fork", ORDER, "--at", guilty["step"], "--set", f"/cart/items/toner/unit_price={price}"),
        *("--out", tmp_path / "fork.jsonl", "--exec", f"{shlex.join(AGENT)} --resume {{}}"),
    )
    end = unspool.open(tmp_path / "fork.jsonl").timeline().at("end")
    assert (end.value("/cart/total"), end.run.status) == (pytest.approx(total), "Completed")


@pytest.mark.parametrize("name", DEMOS)
def test_every_demo_is_a_sound_log(name):
    path = run_cli("demo", name, "--path").stdout.strip()
    assert run_cli("check", path).returncode == 0
    assert unspool.open(path).timeline().last_step > 5
