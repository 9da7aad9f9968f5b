"""Finds secrets and personal data in text and JSON, and replaces them. There is no I/O here."""
