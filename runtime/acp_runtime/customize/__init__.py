"""The Markdown files that users bring along: guides, agents, skills and commands."""
