"""Packs. docs/packs.md describes their files."""
