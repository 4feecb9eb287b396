"""SQLite, its one writer and its migrations."""
