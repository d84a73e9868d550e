"""TensorFlow's records, and the folders that TFDS writes, without TensorFlow."""
