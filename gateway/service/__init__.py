"""What the gateway does for its callers, whatever transport they came by."""
