"""Step -> this host's rows, in NumPy. Nothing here knows JAX or a file format."""
