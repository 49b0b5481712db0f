"""The Markdown files that users write: guides, agents, skills and commands."""
