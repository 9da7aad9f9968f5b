"""Ranking tools for a query. `index` loads numpy, so import it only when a search needs it."""
