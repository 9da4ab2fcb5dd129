"""Starting, limiting, measuring and ending process trees."""
