"""Following a value back to its origin, a hop at a time. docs/why.md gives the rules."""
