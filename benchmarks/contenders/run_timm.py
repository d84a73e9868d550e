"""timm's own loader, mixing either uint8 batches in its workers or float ones afterwards."""

import harness
import torch
from timm import data


def build(job, mixes_in):
    torch.set_num_threads(1)
    dataset = data.create_dataset("", job["data"], is_training=True)
    classes = len(dataset.reader.class_to_idx)
    mixing = {"mixup_alpha": 0.1, "cutmix_alpha": 1.0, "label_smoothing": 0, "num_classes": classes}
    in_workers = mixes_in == "workers"
    loader = data.create_loader(
        dataset,
        (3, job["size"], job["size"]),
        job["batch"],
        is_training=True,
        auto_augment="rand-m6-mstd0.5-inc1",
        interpolation=job["recipe"],
        re_prob=0.25,
        re_mode="pixel",
        num_workers=harness.CORES,
        persistent_workers=False,
        use_prefetcher=in_workers,
        collate_fn=data.FastCollateMixup(**mixing) if in_workers else None,
        device=torch.device("cpu"),
    )
    mix = data.Mixup(**mixing)
    for images, labels in harness.endless(loader):
        yield images if in_workers else mix(images, labels)[0]


if __name__ == "__main__":
    harness.serve(build, ["workers", "main"])
