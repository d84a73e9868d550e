"""A source is a table and some stores, each with a reader. No format is known here."""
