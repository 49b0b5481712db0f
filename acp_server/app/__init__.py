"""The composition root: it builds the runtime from the settings and the adapters."""
