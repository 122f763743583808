"""Turning values into styled lines. All log text passes through `lines.to_strip`."""
