"""The HTTP front. It frames messages and holds no policy."""
