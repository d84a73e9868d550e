"""Plumbing: storage, threads, memory, compiled kernels, progress and argument checks."""
