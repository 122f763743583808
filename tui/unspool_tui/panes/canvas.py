"""The one widget that draws: lines in, strips out, through Textual's Line API."""

from textual.strip import Strip
from textual.widget import Widget

from unspool.errors import UnspoolError
from unspool_tui.drawing.lines import Line, to_strip, wrap
from unspool_tui.drawing.themes import styles_for

# A line, and the name of its background colour.
Painted = tuple[Line, str]


class Canvas(Widget, inherit_bindings=False):
    """A widget that draws styled lines. Subclasses supply the lines."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._strips: list[Strip] | None = None
        self._drawn_for: object = None

    def paint(self, width: int, height: int) -> list[Painted]:
        return []

    def redraw(self) -> None:
        """Ask for a repaint. Nothing is computed until it happens, so held keys cannot pile up."""
        self._strips = None
        self.refresh()

    def strip(self, line: Line, ground: str, width: int) -> Strip:
        app = self.app
        styles = styles_for(ground, dark=app.current_theme.dark, colourless=app.no_color)
        return to_strip(line, width, styles)

    def strips(self, width: int, height: int) -> list[Strip]:
        try:
            painted = self.paint(width, height)
        except UnspoolError as error:
            painted = [(line, "background") for line in wrap(str(error), width, "error")]
        painted += [([], "background")] * (height - len(painted))
        return [self.strip(line, ground, width) for line, ground in painted]

    def render_line(self, y: int) -> Strip:
        if self._strips is None or self._drawn_for != (key := (self.size, self.app.theme)):
            key = (self.size, self.app.theme)
            self._strips, self._drawn_for = self.strips(*self.size), key
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width)
