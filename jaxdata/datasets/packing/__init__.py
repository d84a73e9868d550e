"""Writes a source as a pack."""
