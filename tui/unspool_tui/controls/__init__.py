"""What each action of the table does: a method of the same name on one of these classes."""

from unspool_tui.controls.continuing import Continuing
from unspool_tui.controls.finding import Finding
from unspool_tui.controls.inspecting import Inspecting
from unspool_tui.controls.moving import Moving
from unspool_tui.controls.window import Window

CONTROLS = (Moving, Finding, Inspecting, Continuing, Window)
