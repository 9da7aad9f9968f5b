"""Tool definitions: checking, naming and listing them. No I/O."""
