"""Questions about timelines: blame, queries, findings and comparison."""
