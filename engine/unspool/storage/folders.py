"""Where unspool keeps things. Never beside a source: runtimes list and prune their own folders."""

import os
from contextlib import suppress
from pathlib import Path

from unspool.errors import SourceError
from unspool.sources.url import DatabaseUrl, is_database_url

OWNER_ONLY_FOLDER = 0o700
OWNER_ONLY_FILE = 0o600


def data_folder() -> Path:
    import platformdirs  # Slow to import, and a recording agent rarely needs it.

    return platformdirs.user_data_path("unspool", appauthor=False)


def key_of(*parts: str | Path) -> str:
    """A file name for something whose own name must not be used as a path."""
    import hashlib

    text = "\0".join(map(str, parts))
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:20]


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def identity_of(source: str | Path) -> str:
    """What a source is known by in stored files: its real path, or a database's name."""
    return str(source if is_database_url(source) else real(source))


def stored_location(identity: str) -> Path | DatabaseUrl | None:
    """The reverse of `identity_of`; None for a path that is gone."""
    with suppress(SourceError):
        if is_database_url(identity):
            return DatabaseUrl(identity)
    return Path(identity) if os.path.exists(identity) else None


def make_private_folder(folder: Path) -> Path:
    """Create `folder`, and any folder above it inside the data folder, for the owner alone."""
    if not folder.is_dir():
        if folder == data_folder():
            folder.parent.mkdir(parents=True, exist_ok=True)
        else:
            make_private_folder(folder.parent)
        folder.mkdir(mode=OWNER_ONLY_FOLDER, exist_ok=True)
    return folder
