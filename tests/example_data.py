"""The files that the examples in docstrings open. Each is made if an example names it."""

from helpers import drawn, encoded, make_tree, write
from scenes import blocks
from videos import write_video


def photos(root):
    """Class folders ant, bee and cat, with 12 JPEGs in train and 6 in val."""
    make_tree(root / "train", 12)
    make_tree(root / "val", 6, seed=1)


def pets(root):
    """Two JPEGs, and labels.csv with their labels and ages."""
    write(root / "tom.jpg")
    write(root / "rex.jpg")
    write(root / "labels.csv", "file,label,age\ntom.jpg,cat,3\nrex.jpg,dog,7\n")


def roads(root):
    """Eight JPEGs of 48x64 in images, and in masks a `<n>_mask.png` of three classes for each."""
    for number in range(8):
        write(root / f"images/{number}.jpg", encoded(drawn(48, 64, number)))
        write(root / f"masks/{number}_mask.png", encoded(blocks(48, 64, number, 8, 3), "PNG"))


def sports(root):
    """Class folders run and walk, each with a video of 12 frames of 48x80."""
    for name in "run", "walk":
        write_video(root / name / "0.mp4", 12)


MAKERS = {make.__name__: make for make in (photos, pets, roads, sports)}
