"""Runs work in other processes, through any `concurrent.futures.Executor`."""
