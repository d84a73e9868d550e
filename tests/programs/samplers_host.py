"""One host of several, with samplers and clips. It prints what it saw as one line of JSON."""

import argparse
import json

import jax
import numpy as np
from programs.host import whole

import jaxdata as jd
from jaxdata import ops

SIZES = [(16, 24), (20, 20), (24, 16)]


def cover(size):
    return [ops.ResizeToCover(size), ops.RandomCrop(size), ops.Normalize(0.5, 0.5), ops.CutMix()]


def hardest(epoch):
    return np.random.default_rng(epoch).integers(37, size=30)


def loaders(folder, **options):
    """`folder` has "photos", "episodes" and "videos"."""
    wrist = {"wrist": jd.fields.Image("wrist.jpg", follows=False), "action": "json.action"}
    steps = jd.load(f"{folder}/episodes", image_column="base.jpg", fields=wrist)
    clips = jd.clips(steps, "json.episode", length=6)
    crop = [ops.RandomFrames(2, 2), ops.RandomResizedCrop(8), ops.ColorJitter(0.4)]
    cameras = {"image": [*crop, ops.RandomErasing()], "wrist": [ops.Of("wrist"), *crop]}
    videos = jd.load(f"{folder}/videos")
    source, options = jd.FolderSource(f"{folder}/photos"), {"batch_size": 8, "epochs": 2, **options}
    patches = [ops.ResizeToPatches(4, 12), ops.Patchify(4, 12), ops.Normalize(0.5, 0.5)]
    buckets = jd.samplers.Buckets(SIZES)
    return {
        "buckets": jd.Loader(
            source, cover, shuffle=True, sampler=buckets, geometry=True, **options
        ),
        "classes": jd.Loader(source, patches, sampler=jd.samplers.Classes(4), **options),
        "function": jd.Loader(source, cover((8, 8)), sampler=hardest, **options),
        "cameras": jd.Loader(clips, cameras, shuffle=True, **options),
        "videos": jd.Loader(videos, [*crop, ops.Mixup()], shuffle=True, **options),
    }


def main(args):
    jax.distributed.initialize(
        args.coordinator_address,
        args.num_processes,
        args.process_id,
        cluster_detection_method="deactivate",
    )
    seen, states = {}, json.loads(args.states)
    for name, loader in loaders(args.folder, processes=int(args.process_id == 1)).items():
        (resumed := iter(loader)).set_state(states[name])
        seen[name] = whole(loader) + whole(resumed)
        loader.close()

    def differing(epoch):
        return np.arange(8) + epoch * args.process_id

    taken = []
    try:
        source = jd.FolderSource(f"{args.folder}/photos")
        taken += jd.Loader(source, cover((8, 8)), batch_size=8, epochs=2, sampler=differing)
    except jd.DataError as error:
        seen["refusal"] = [len(taken), str(error)]
    print(json.dumps(seen))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("states")
    parser.add_argument("--coordinator-address")
    parser.add_argument("--num-processes", type=int)
    parser.add_argument("--process-id", type=int)
    main(parser.parse_args())
