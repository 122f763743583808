from unspool_tui.controls.base import Control


class ExportControls(Control):
    pass
