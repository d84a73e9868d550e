"""torchvision v2 on clips, from folders of JPEG frames or from videos through torchcodec."""

import functools
import pathlib
import random

import harness
import torch
from torchvision import io
from torchvision.transforms import v2


def from_frames(folder, numbers):
    return torch.stack(
        [io.decode_image(f"{folder}/{number}.jpg", mode="RGB") for number in numbers]
    )


def from_video(file, numbers, seek_mode):
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(file, seek_mode=seek_mode, num_ffmpeg_threads=1)
    return decoder.get_frames_at(numbers).data


class Clips(torch.utils.data.Dataset):
    def __init__(self, job, read):
        self._paths, self._read = sorted(pathlib.Path(job["data"]).glob("*/*")), read
        self._steps = [job["stride"] * number for number in range(job["frames"])]
        self._ops = v2.Compose([v2.RandomResizedCrop(job["size"]), v2.RandomHorizontalFlip()])
        self._starts = job["length"] - self._steps[-1]

    def __len__(self):
        return len(self._paths)

    def __getitem__(self, index):
        start = random.randrange(self._starts)
        return self._ops(self._read(self._paths[index], [start + step for step in self._steps]))


def build(job, setting):
    torch.set_num_threads(1)
    is_video = job["form"] == "videos"
    dataset = Clips(
        job, functools.partial(from_video, seek_mode=setting) if is_video else from_frames
    )
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**8)
    yield from torch.utils.data.DataLoader(
        dataset, job["batch"], sampler=sampler, num_workers=harness.CORES
    )


if __name__ == "__main__":
    harness.serve(build, ["exact", "approximate"])
