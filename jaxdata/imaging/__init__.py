"""From bytes to pixels: opening and decoding images, windows, resampling and adjustments."""
