"""Making log text safe to print. The engine's reports follow the same rules."""

from unspool.values.sanitise import safe_json, visible, visible_lines

__all__ = ["safe_json", "visible", "visible_lines"]
