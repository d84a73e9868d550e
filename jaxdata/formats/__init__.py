"""One file or folder for each format, and `discover`, which tells them apart."""
