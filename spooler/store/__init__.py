"""SQLite: the schema and its migrations, live work, and the history."""
