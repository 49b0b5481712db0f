"""What the core and the adapters both build tools from: typed and foreign tools, JSON Schema, syntax and media."""
