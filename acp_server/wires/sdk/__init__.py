"""The SDK protocol. ACP connections carry it too, with an underscore before each method's name."""
