"""Every group of controls."""

from unspool_tui.controls.continuing import BranchingControls
from unspool_tui.controls.exporting import ExportControls
from unspool_tui.controls.files import FileControls
from unspool_tui.controls.finding import SearchControls
from unspool_tui.controls.inspecting import InspectionControls
from unspool_tui.controls.moving import MovementControls
from unspool_tui.controls.runs import RunControls
from unspool_tui.controls.why import WhyControls
from unspool_tui.controls.window import WindowControls

CONTROLS = (
    WhyControls,
    MovementControls,
    SearchControls,
    InspectionControls,
    BranchingControls,
    RunControls,
    FileControls,
    ExportControls,
    WindowControls,
)
