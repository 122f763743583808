"""The built-in formats. Nothing outside this package imports one, except the unspool log."""

# Each format's module, which has a `FORMAT`. Detection asks them in this order.
BUILT_IN = {
    "unspool": "unspool_log",
    "tirea": "tirea",
    "behest": "behest",
    "swink": "swink",
    "ahp": "ahp",
    "adk": "adk",
    "langgraph": "langgraph",
    "otel": "otel",
    "ag-ui": "ag_ui",
    "claude-code": "claude_code",
    "claude-stream": "claude_stream",
    "codex-exec": "codex_exec",
    "codex": "codex",
    "openai-agents": "openai_agents",
    "pydantic-ai": "pydantic_ai",
    "chat": "chat",
    "jsonl": "jsonl",
}
FORMAT_NAMES = tuple(BUILT_IN)
# It takes any JSON, and is asked last.
FALLBACK_FORMAT = "jsonl"
