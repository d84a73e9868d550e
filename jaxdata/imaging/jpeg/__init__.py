"""JPEG: headers, the decoder of windows, its seek index, and libjpeg-turbo for the rest."""
