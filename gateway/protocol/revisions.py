"""The protocol's revisions. They are dates, so they compare as strings.

"Legacy" revisions begin with a handshake. The "modern" one has none: each request describes its sender.
"""

from gateway import __version__

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
NEWEST_LEGACY = LEGACY[0]
SUPPORTED = (MODERN, *LEGACY)
# From a server only. The first SDKs gave this date to what became 2024-11-05.
PRERELEASE = "2024-10-07"
ASSUMED = "2025-03-26"  # for a request that names none
WITH_BATCHES = "2025-03-26"
FIRST_WITH_AUDIO = "2025-03-26"
FIRST_WITH_LINKS = "2025-06-18"
FIRST_WITH_ELICITATION = "2025-06-18"
FIRST_WITH_URL_ELICITATION = "2025-11-25"
FIRST_WITH_PRIMING = "2025-11-25"  # earlier clients fail on an event without data

IMPLEMENTATION = {"name": "trio-mcp-gateway", "version": __version__}
