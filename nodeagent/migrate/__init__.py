"""What moves, where to, and its streams."""
