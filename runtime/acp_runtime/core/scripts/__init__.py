"""Scripts: Python that the model writes, which runs in a sandbox and can do nothing but call tools."""
