"""The database: its schema, its one writer, and the statements that the rest may use."""
