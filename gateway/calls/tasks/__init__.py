"""Calls that outlast their request: a server's own tasks, and calls that wait for a `console` approval."""
