"""Which files a shell command may have changed. When in doubt, it may have."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

_READING_PROGRAM = (
    r"(?:\[|cat|cd|cmp|cut|diff|du|echo|file|grep|head|ls|md5sum|nl|od|printf|pwd|rg|sha256sum"
    r"|stat|tail|test|tr|true|wc|which|sort(?!.*\s-\w*o)"
    r"|git\s+(?:add|blame|commit|diff|grep|log|ls-files|show|status))(?:\s|$)"
)
_READER = re.compile(
    rf"\s*(?:$|(?:xargs\s+(?:-0\s+)?)?{_READING_PROGRAM}"
    rf"|find\s(?!.*-(?:delete|ok|fls|fprint|exec(?!\s{_READING_PROGRAM}))))"
)
# These rewrite files that they do not name.
_SWEEPING = re.compile(
    r"\bgit\s+(?:-[Cc]\s+\S+\s+)*(?:am|apply|cherry-pick|clean|merge|pull|rebase|revert"
    r"|reset\b[^;&|\n]{0,200}--hard|stash(?!\s+(?:list|show))"
    r"|(?:checkout|switch)(?!\s+(?:-[bc]\s+\S+\s*(?:$|[;&|])|--\s)))(?![\w-])"
    r"|(?:^|[;&|]\s*)patch\s|\b(?:cargo|go)\s+fmt\b"
    r"|\bruff\s+(?:format|check\s+--fix)\s*(?:$|[;&|])"
    r"|\b(?:ls-files|(?:grep|rg)\s+-\w*l)[^;&\n]{0,300}\bxargs\s[^;&|\n]{0,100}\s-\w?i\b",
    re.MULTILINE,
)
# With one of these, naming a folder names all that is in it.
_RECURSIVE = re.compile(
    "--fix|--write|-delete|-exec|black|checkout|cp|fmt|format|gofmt|isort|mv|restore|rm|rsync|tar"
    "|unzip|xargs|Remove-Item"
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_HARMLESS_REDIRECTION = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null")
_PRINTING_SED = re.compile(r"\bsed -n (['\"]?)[\d,$]+p\1(?![^;&|\n]*\s-)")
_WORD = re.compile(r"[^\s'\"`;&|<>()=,:]+")
_PLAIN_NAME = re.compile(r"[\w.+@~-]+")
_LONGEST_PATTERN = 200


class Reach(NamedTuple):
    """The files that a command names, by their last parts, since its folder is not known."""

    # Searched for names that are not one word. It is given with and without its escapes.
    text: str
    names: frozenset[str]
    patterns: frozenset[str]
    folders: frozenset[str]
    is_everything: bool

    def covers(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return (
            self.is_everything
            or name in self.names
            or (name in self.text and not _PLAIN_NAME.fullmatch(name))
            or any(fnmatchcase(name, pattern) for pattern in self.patterns)
            or (bool(self.folders) and not self.folders.isdisjoint(folder.split("/")))
        )


def reach_of(command: str) -> Reach | None:
    """None for a command that only reads."""
    if _only_reads(command):
        return None
    # The folder that it changes to is not one that it acts on.
    words = set(_WORD.findall(re.sub(r"\bcd\s+[^\s;&|]+", "", command)))
    names = {re.split(r"[/\\]", word.rstrip("/\\"))[-1] for word in words}
    names |= {part for name in names if "{" in name or "}" in name for part in _unbraced(name)}
    is_recursive = any(map(_RECURSIVE.fullmatch, words))
    patterns = {name for name in names if "*" in name or "?" in name}
    # A bare star is as likely to be arithmetic, or a list in a commit message.
    if not (is_recursive or "-i" in words):
        patterns = {each for each in patterns if each.strip("*?")}
    return Reach(
        command + "\n" + command.replace("\\", ""),
        frozenset(names),
        frozenset(each for each in patterns if len(each) <= _LONGEST_PATTERN),
        frozenset(names - {""} if is_recursive else ()),
        bool(_SWEEPING.search(command)) or (is_recursive and "." in names),
    )


def _unbraced(name: str) -> list[str]:
    """Patterns for a word that a comma has cut out of braces, as from `{a,b}.py`."""
    inner = name.replace("{", "").replace("}", "")
    if not inner:
        return []
    return [inner, ("*" if "}" in name else "") + inner + ("*" if "{" in name else "")]


def _only_reads(command: str) -> bool:
    if any(mark in command for mark in ("$(", "`", "<(", "--output", '\\"', "\\'")):
        return False
    bare = _HARMLESS_REDIRECTION.sub("", _QUOTED.sub("_", _PRINTING_SED.sub("cat", command)))
    return ">" not in bare and all(map(_READER.match, re.split(r"[;&|\n]", bare)))
