"""Talking to upstream servers. All outgoing HTTP is here."""
