"""The state database. All SQL is here."""
