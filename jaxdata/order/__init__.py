"""Step -> example indices."""
