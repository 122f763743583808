"""Where unspool keeps things. Never beside a source: runtimes list and prune their own folders."""

import os
from pathlib import Path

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


def make_private_folder(folder: Path) -> Path:
    """Create `folder`, and any folder above it inside the data folder, for the owner alone."""
    if not folder.is_dir():
        if folder == data_folder():
            folder.parent.mkdir(parents=True, exist_ok=True)
        else:
            make_private_folder(folder.parent)
        folder.mkdir(mode=OWNER_ONLY_FOLDER, exist_ok=True)
    return folder
