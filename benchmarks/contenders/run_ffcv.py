import functools
import os

import harness
import numpy as np
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder

_FIELDS = {
    "tiled": {"write_mode": "jpg", "max_resolution": 500, "jpeg_quality": 90},
    "raw": {"write_mode": "raw", "max_resolution": 256},
    "arrays": {"write_mode": "raw"},
}


def write(path, form):
    file = f"{path}.{form}.beton"
    if not os.path.exists(file):
        if form == "arrays":
            dataset = list(zip(*np.load(path).values(), strict=True))
        else:
            dataset = ImageFolder(path)
        columns = {"image": fields.RGBImageField(**_FIELDS[form]), "label": fields.IntField()}
        DatasetWriter(file + ".partial", columns, num_workers=1).from_indexed_dataset(dataset)
        os.rename(file + ".partial", file)
    return file


@functools.cache  # each new loader compiles its pipeline
def loader(path, form, batch, size, workers):
    if form == "arrays":
        steps = [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(4)]
    else:
        steps = [decoders.RandomResizedCropRGBImageDecoder((size, size))]
    pipelines = {
        "image": [*steps, transforms.RandomHorizontalFlip(), transforms.ToTensor()],
        "label": [decoders.IntDecoder(), transforms.ToTensor()],
    }
    return Loader(write(path, form), batch, workers, order=OrderOption.RANDOM, pipelines=pipelines)


def build(job, workers):
    source = loader(job["data"], job["form"], job["batch"], job["size"], workers)
    while True:
        epoch = iter(source)
        try:
            for images, _ in epoch:
                yield images
        finally:
            epoch.close()


if __name__ == "__main__":
    harness.serve(build, [harness.CORES, 1])
