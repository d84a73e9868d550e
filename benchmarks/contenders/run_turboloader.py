"""TurboLoader's fused crop, from one tar. It gives float32, and does not antialias."""

import os
import tarfile

import harness
import turboloader


def one_tar(folder):
    if not os.path.exists(path := f"{folder}.folder.tar"):
        with tarfile.open(f"{path}.partial", "w", dereference=True) as tar:
            for number, file in enumerate(harness.photo_files(folder)[0]):
                tar.add(file, f"{number}.jpg")
        os.rename(f"{path}.partial", path)
    return path


def build(job, workers):
    loader = turboloader.DataLoader(
        one_tar(job["data"]),
        batch_size=job["batch"],
        num_workers=workers,
        image_size=job["size"],
        output_format="pytorch",
        shuffle=True,
        drop_last=True,
        train_aug=True,
    )
    for images, _ in harness.endless(loader):
        yield images


if __name__ == "__main__":
    harness.serve(build, [harness.CORES, 2 * harness.CORES])
