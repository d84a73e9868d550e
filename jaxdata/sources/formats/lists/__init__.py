"""Text files and tables that name images."""
