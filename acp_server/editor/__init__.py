"""The workspace as an ACP v1 editor offers it: its buffers and its terminals."""
