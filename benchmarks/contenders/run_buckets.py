"""A PyTorch DataLoader with a bucket sampler, which knows the images' sizes from the start."""

import functools
import itertools

import harness
import numpy as np
import torch
from PIL import Image
from torchvision import io
from torchvision.transforms import v2


class Covered(torch.utils.data.Dataset):
    def __init__(self, files, decoder):
        self._files, self._decoder = files, decoder

    def __getitem__(self, key):
        index, size, covering = key
        steps = [v2.Resize(covering), v2.RandomCrop(size), v2.RandomHorizontalFlip()]
        if self._decoder == "pillow":
            image = Image.open(self._files[index]).convert("RGB")
            return v2.Compose([*steps, v2.PILToTensor()])(image)
        return v2.Compose(steps)(io.decode_image(self._files[index], mode="RGB"))


@functools.cache
def files_and_sizes(folder):
    files, _ = harness.photo_files(folder)
    return files, np.array([Image.open(file).size[::-1] for file in files])


def bucketed(sizes, buckets, batch_size):
    ratios = [np.log(own[:, 0] / own[:, 1]) for own in (sizes, buckets)]
    nearest = np.abs(ratios[0][:, None] - ratios[1]).argmin(axis=1)
    wanted = buckets[nearest]
    covering = np.ceil(sizes * (wanted / sizes).max(axis=1, keepdims=True)).astype(int)
    keys = list(zip(itertools.count(), wanted.tolist(), covering.tolist()))
    rng = np.random.default_rng()
    while True:
        batches = []
        for bucket in range(len(buckets)):
            own = rng.permutation(np.flatnonzero(nearest == bucket))
            batches += list(own[: len(own) - len(own) % batch_size].reshape(-1, batch_size))
        yield from ([keys[index] for index in batch] for batch in rng.permutation(batches))


def build(job, decoder):
    torch.set_num_threads(1)
    files, sizes = files_and_sizes(job["data"])
    batches = bucketed(sizes, np.array(job["buckets"]), job["batch"])
    yield from torch.utils.data.DataLoader(
        Covered(files, decoder), batch_sampler=batches, num_workers=harness.CORES
    )


if __name__ == "__main__":
    harness.serve(build, ["pillow", "decode_image"])
