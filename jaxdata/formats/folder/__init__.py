"""Trees of image files."""
