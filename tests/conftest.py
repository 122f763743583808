import os
from pathlib import Path

import pytest

from proxied import Bench
from scripted_provider import Provider
from support import Following


def pytest_runtest_setup(item):
    is_wanted = os.environ.get("UNSPOOL_THOROUGH_TESTS") or "UNSPOOL_FUZZ_ROUNDS" in os.environ
    if item.get_closest_marker("thorough") and not is_wanted:
        pytest.skip("UNSPOOL_THOROUGH_TESTS is not set")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test, and no process that one starts, sees the real home folder."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for name in ("DATA", "CONFIG", "CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(home / name.lower()))
    for name in ("XDG_RUNTIME_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "NO_COLOR", "UNSPOOL_POLL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("UNSPOOL_CACHE_MB", raising=False)
    # No test may reach a real provider, or pay with a real key.
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name in ("UNSPOOL_MODEL", "UNSPOOL_RUN"):
            monkeypatch.delenv(name)
    # Or each of the hundreds of processes that the tests start would compile the project anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return home


@pytest.fixture
def upstream():
    """The folder of other programs' samples and results, which is not part of this project."""
    folder = os.environ.get("UNSPOOL_UPSTREAM_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("UNSPOOL_UPSTREAM_SAMPLES does not name a folder")
    return Path(folder)


@pytest.fixture
def follow():
    """`follow(path)` follows a source until the test ends."""
    started = []

    def start(*paths, format=None):
        started.append(Following(paths, format))
        return started[-1]

    yield start
    for each in started:
        each.workspace.close()


@pytest.fixture
def bench(tmp_path):
    """A scripted provider, and a folder to run agents against it in."""
    provider = Provider()
    yield Bench(tmp_path, provider)
    provider.close()
