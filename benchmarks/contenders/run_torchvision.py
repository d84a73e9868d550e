import functools

import harness
import torch
from torchvision import datasets, io
from torchvision.transforms import v2


def build(job, decoder):
    torch.set_num_threads(1)
    steps = [v2.RandomResizedCrop(job["size"]), v2.RandomHorizontalFlip()]
    if decoder == "pillow":
        dataset = datasets.ImageFolder(job["data"], v2.Compose([*steps, v2.PILToTensor()]))
    else:
        read = functools.partial(io.decode_image, mode="RGB")
        dataset = datasets.ImageFolder(job["data"], v2.Compose(steps), loader=read)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**8)
    loader = torch.utils.data.DataLoader(
        dataset, job["batch"], sampler=sampler, num_workers=harness.CORES
    )
    for images, _ in loader:
        yield images


if __name__ == "__main__":
    harness.serve(build, ["pillow", "decode_image"])
