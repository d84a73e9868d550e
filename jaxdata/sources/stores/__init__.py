"""Where the bytes of examples lie: files, ranges of files, arrays and other libraries."""
