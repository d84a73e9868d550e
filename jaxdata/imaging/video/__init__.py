"""Exact frames of video files, through PyAV."""
