"""Keys and tokens that are fetched or renewed while the process runs, for model providers and MCP servers."""
