"""This release's number. pyproject.toml reads it here, since importlib.metadata loads slowly."""

VERSION = "0.1.0"
