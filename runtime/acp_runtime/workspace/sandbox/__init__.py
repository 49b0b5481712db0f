"""Sandboxing commands with what the operating system offers."""
