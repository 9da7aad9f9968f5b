"""A bounded soak of the gateway on loopback. `make soak` runs it; docs/operating.md says what it checks.

The peers use asyncio streams and just enough HTTP, so that the gateway gets most of the processor.
"""
