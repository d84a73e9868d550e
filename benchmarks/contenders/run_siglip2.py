"""Hugging Face's Siglip2 image processor, in the workers of a PyTorch DataLoader."""

import functools

import harness
import torch
import transformers
from torchvision import datasets, io


def build(job, setting):
    torch.set_num_threads(1)
    if setting == "pillow":
        processor = transformers.Siglip2ImageProcessorPil()
        dataset = datasets.ImageFolder(job["data"])
    else:
        processor = transformers.Siglip2ImageProcessor()
        read = functools.partial(io.decode_image, mode="RGB")
        dataset = datasets.ImageFolder(job["data"], loader=read)

    def collate(examples):
        return dict(processor([image for image, _ in examples], return_tensors="pt"))

    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**8)
    for batch in torch.utils.data.DataLoader(
        dataset, job["batch"], sampler=sampler, num_workers=harness.CORES, collate_fn=collate
    ):
        yield batch["pixel_values"]


if __name__ == "__main__":
    harness.serve(build, ["pillow", "decode_image"])
