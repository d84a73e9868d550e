"""Text files that name images: lists, CSV and JSON lines."""
