"""The one table of actions. Bindings, footer, help, palette and docs/keys.md all come from it."""

from typing import NamedTuple


class Action(NamedTuple):
    """Something a key can do. `name` is a method in `controls`; `keys` are Textual's key names."""

    name: str
    keys: tuple[str, ...]
    description: str
    # Its word in the footer, if it has a place there.
    footer: str = ""


GROUPS: dict[str, tuple[Action, ...]] = {
    "Time": (
        Action("step_back", ("left", "h"), "Step back"),
        Action("step_forward", ("right", "l"), "Step forward"),
        Action("previous_turn", ("H",), "Previous turn"),
        Action("next_turn", ("L",), "Next turn"),
        Action("scrub_back", ("shift+left", "left_curly_bracket"), "Scrub back a twentieth"),
        Action("scrub_forward", ("shift+right", "right_curly_bracket"), "Scrub on a twentieth"),
        Action("first_step", ("home",), "First step"),
        Action("last_step", ("end",), "Last step"),
        Action("go_to", ("colon",), "Go to a step, patch:I, line:N, turn:ID or checkpoint:ID"),
        Action("play", ("space",), "Play or pause"),
        Action("slower", ("minus",), "Play slower"),
        Action("faster", ("plus",), "Play faster"),
        Action("follow", ("F",), "Follow new steps, or stop following"),
        Action("level", ("i",), "Show prompts, prompts and tools, or every step"),
        Action("jump_back", ("ctrl+o",), "Jump back to where you were"),
    ),
    "Find": (
        Action("blame", ("b",), "Blame: the steps that changed the selected value", "blame"),
        Action("why", ("W",), "Why: follow the selected value to its origin", "why"),
        Action("go_to_cause", ("o",), "Go to the tool result or message behind this step"),
        Action("next_change", ("c",), "Next change of the selected value"),
        Action("previous_change", ("C",), "Previous change of the selected value"),
        Action("next_error", ("e",), "Next error or finding"),
        Action("previous_error", ("E",), "Previous error or finding"),
        Action("next_call", ("t",), "Next tool call"),
        Action("previous_call", ("T",), "Previous tool call"),
        Action("search", ("slash",), "Search the steps; in the State pane, the tree"),
        Action("next_match", ("n",), "Next match"),
        Action("previous_match", ("N",), "Previous match"),
        Action("filter", ("ampersand",), "Show only the steps that match a query"),
        Action("breakpoints", ("B",), "Breakpoints"),
        Action("run_forward", ("full_stop",), "Run forward to a breakpoint"),
        Action("run_backward", ("comma",), "Run backward to a breakpoint"),
        Action("problems", ("exclamation_mark",), "Problems and findings"),
    ),
    "Inspect": (
        Action("watch", ("w",), "Watch the selected value, or stop watching it"),
        Action("mark", ("m",), "Mark this step, with a note"),
        Action("marks", ("M",), "Marks, and the jump-back list"),
        Action("pin", ("d",), "Pin this step as the base of the Diff tab, or unpin it"),
        Action("compare", ("equals_sign",), "Compare with another thread", "compare"),
        Action("view", ("v",), "Open the selection in full; for a step, its raw record"),
        Action("copy_value", ("y",), "Copy the selected value, or the step as it is shown"),
        Action("copy_pointer", ("Y",), "Copy its pointer"),
        Action("authors", ("a",), "Show who last changed each value"),
        Action("export", ("X",), "Export steps as a report or a log to hand over", "export"),
        Action("copy_command", ("ctrl+y",), "Copy the command that opens this step"),
        Action("reserved", ("x",), "Hide or show the runtime's reserved keys"),
    ),
    "Go on from here": (
        Action("fork", ("f",), "Fork at this step with edits; rerun a recorded agent", "fork"),
        Action("side_chat", ("s",), "Start a side chat, or ask it a follow-up"),
        Action("restore", ("r",), "Restore the thread to this step"),
        Action("undo_restore", ("U",), "Undo the last restore of this thread"),
        Action("pause_agent", ("p",), "Pause or continue the live agent"),
        Action("step_agent", ("P",), "Let the live agent take one step"),
    ),
    "Panes": (
        Action("up", ("up", "k"), "Up"),
        Action("down", ("down", "j"), "Down"),
        Action("page_up", ("pageup",), "Up a page"),
        Action("page_down", ("pagedown",), "Down a page"),
        Action("top", ("g",), "To the top"),
        Action("bottom", ("G",), "To the bottom"),
        Action("activate", ("enter",), "Fold, unfold, read in full, or step into a sub-agent"),
        Action("focus_threads", ("1",), "Threads"),
        Action("focus_timeline", ("2",), "Timeline"),
        Action("focus_state", ("3",), "State, Diff, Run, Files and Profile"),
        Action("focus_detail", ("4",), "Step, Conversation and Request"),
        Action("next_pane", ("tab",), "Next pane"),
        Action("previous_pane", ("shift+tab",), "Previous pane"),
        Action("previous_tab", ("left_square_bracket",), "Previous tab"),
        Action("next_tab", ("right_square_bracket",), "Next tab"),
        Action("previous_thread", ("less_than_sign",), "Previous thread"),
        Action("next_thread", ("greater_than_sign",), "Next thread"),
        Action("zoom", ("z",), "Zoom the focused pane"),
        Action("grow_pane", ("right_parenthesis",), "Make the focused pane larger"),
        Action("shrink_pane", ("left_parenthesis",), "Make the focused pane smaller"),
        Action("hide_pane", ("underscore",), "Hide the focused pane; its number brings it back"),
    ),
    "Program": (
        Action("runs", ("R",), "The table of runs: sort, narrow, and search them all"),
        Action("open_log", ("ctrl+e",), "Open another log"),
        Action("help", ("question_mark",), "Help", "help"),
        Action("palette", ("ctrl+p",), "Command palette"),
        Action("theme", ("ctrl+t",), "Switch between the dark and light themes"),
        Action(
            "back", ("escape",), "Cancel; clear the zoom, search or filter; go back to the runs"
        ),
        Action("quit", ("q", "ctrl+c"), "Quit", "quit"),
    ),
}
ACTIONS = {action.name: action for group in GROUPS.values() for action in group}

_KEY_LABELS = {
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "escape": "Esc",
    "colon": ":",
    "left_parenthesis": "(",
    "right_parenthesis": ")",
    "underscore": "_",
    "minus": "-",
    "plus": "+",
    "slash": "/",
    "ampersand": "&",
    "full_stop": ".",
    "comma": ",",
    "exclamation_mark": "!",
    "equals_sign": "=",
    "question_mark": "?",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
    "left_curly_bracket": "{",
    "right_curly_bracket": "}",
    "less_than_sign": "<",
    "greater_than_sign": ">",
}


def key_label(key: str) -> str:
    if len(key) == 1:
        return key
    return "+".join(_KEY_LABELS.get(part, part.capitalize()) for part in key.split("+"))


def keys_label(action: Action) -> str:
    return " ".join(map(key_label, action.keys))
