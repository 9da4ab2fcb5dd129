"""Families of commands and file formats: they turn text into the model, and back."""
