"""The MCP wire format in both eras. No I/O."""
