"""The terminal interface: commands and the debugger."""
