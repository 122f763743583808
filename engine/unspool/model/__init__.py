"""The values that describe a run, whatever format it came from."""
