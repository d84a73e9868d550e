"""Grain random-access data sources, one file for each format."""
