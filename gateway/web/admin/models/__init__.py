"""The shapes of the admin API's requests and replies. Docstrings and descriptions appear in its OpenAPI document."""
