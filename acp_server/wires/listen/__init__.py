"""ACP and the SDK protocol over WebSocket, for many clients at once."""
