"""Folding records into frames, and finding any frame again quickly."""
