"""The files that the examples in docstrings open. Each is made if an example names it."""

from helpers import make_tree


def photos(root):
    """Class folders ant, bee and cat, with 12 JPEGs in train and 6 in val."""
    make_tree(root / "train", 12)
    make_tree(root / "val", 6, seed=1)


MAKERS = {"photos": photos}
