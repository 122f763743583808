"""A range of steps to hand over: as Markdown, as a web page or as a log."""
