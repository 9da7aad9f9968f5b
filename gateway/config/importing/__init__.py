"""Turns an MCP client's own list of servers into `servers` config that holds no secret."""
