"""Writes the key tables of docs/keys.md from the action table."""

from pathlib import Path

from unspool_tui.actions import GROUPS, key_label

PAGE = Path(__file__).parents[2] / "docs" / "keys.md"
GENERATED_FROM_HERE = "<!-- The rest is written by tests/generate/key_list.py. -->\n"


def page():
    lines = []
    for group, actions in GROUPS.items():
        lines += ["", f"## {group}", "", "| Keys | Action |", "|---|---|"]
        for action in actions:
            keys = " ".join(f"`{key_label(key)}`" for key in action.keys)
            lines.append(f"| {keys} | {action.description} |")
    start = PAGE.read_text(encoding="utf-8").partition(GENERATED_FROM_HERE)[0]
    return start + GENERATED_FROM_HERE + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
