"""JPEG: headers, the seek index, splicing a window out of a file, and decoding."""
