"""Builds this host's rows of any step, in NumPy. Nothing here knows a device or a file format."""
