from unspool_tui.controls.base import Control


class FileControls(Control):
    pass
