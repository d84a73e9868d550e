"""Bytes -> pixels: headers, decoding, tiles, resampling and pixel adjustments."""
