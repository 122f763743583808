"""The debugger and its dialogs."""
