"""The config file: its model, and reading it strictly."""
