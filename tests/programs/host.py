"""One host of several. It prints what it saw as one line of JSON."""

import argparse
import json

import grain
import jax
import numpy as np
from helpers import digest
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from programs.recipes import FIELDS_RECIPE, WHOLE_RECIPE
from scenes import scenes

import jaxdata as jd
from jaxdata.sources.base import Source

OPTIONS = {"batch_size": 16, "shuffle": True, "epochs": 2, "on_error": "skip"}


class Watched(Source):
    def __init__(self, folder):
        self._folder, self.opened = jd.FolderSource(folder), []
        self.names = self._folder.names

    def __len__(self):
        return len(self._folder)

    def picture(self, index):
        self.opened.append(index)
        return self._folder.picture(index)


def whole(batches):
    return [digest(multihost_utils.process_allgather(batch, tiled=True)) for batch in batches]


def main(args):
    jax.distributed.initialize(
        args.coordinator_address,
        args.num_processes,
        args.process_id,
        cluster_detection_method="deactivate",
    )
    devices, source = np.array(jax.devices()), jd.FolderSource(args.folder)
    shardings = {
        "data": None,
        "data x model": NamedSharding(Mesh(devices.reshape(2, 2).T, ("data", "model")), P("data")),
        "reordered": NamedSharding(Mesh(devices[[3, 0, 2, 1]], ("data",)), P("data")),
        "explicit": NamedSharding(jax.make_mesh((4,), ("data",)), P("data")),
    }
    seen = {"digests": {}, "opened": {}, "held": {}}
    for name, sharding in shardings.items():
        seen["digests"][name] = whole(jd.Loader(source, WHOLE_RECIPE, **OPTIONS, sharding=sharding))
        watched = Watched(args.folder)
        batch = jd.Loader(watched, WHOLE_RECIPE[:1], batch_size=16, sharding=sharding)[0]
        seen["opened"][name] = sorted(watched.opened)
        shards = batch["index"].addressable_shards
        seen["held"][name] = np.unique([shard.data for shard in shards]).tolist()

    by_height = shardings["data x model"].update(spec=P("data", "model"))
    batch = jd.Loader(source, WHOLE_RECIPE[:1], batch_size=16, sharding=by_height)[0]
    piece = batch["image"].addressable_data(0).shape
    seen["split images"] = {"digest": whole([batch])[0], "piece": piece}

    batches = iter(jd.Loader(source, WHOLE_RECIPE, **OPTIONS, processes=args.process_id % 2))
    batches.set_state(json.loads(args.state))
    seen["resumed"] = whole([next(batches)])
    seen["state"] = batches.get_state()
    seen["resumed"] += whole(batches)

    buffered = jd.Loader(jd.PackedSource(args.packs[0]), WHOLE_RECIPE, **OPTIONS, shuffle_buffer=16)
    seen["buffered"] = whole(buffered) + whole(buffered.iter(2))

    seen["fields"] = whole(jd.Loader(scenes(20), FIELDS_RECIPE, **OPTIONS))

    pinned = shardings["explicit"].with_memory_kind("pinned_host")
    with jax.transfer_guard("disallow"):
        guarded = list(jd.Loader(source, WHOLE_RECIPE, **OPTIONS, sharding=pinned))
    shards = [shard for array in guarded[0].values() for shard in array.addressable_shards]
    seen["memory kinds"] = list({shard.data.sharding.memory_kind for shard in shards})
    seen["digests"]["guarded"] = whole(jax.device_put(guarded, shardings["explicit"]))

    seen["on another thread"] = []
    for transforms in (WHOLE_RECIPE[:1], WHOLE_RECIPE):
        loader = jd.Loader(source, transforms, **OPTIONS)
        try:
            ahead = grain.experimental.ThreadPrefetchIterDataset(loader, prefetch_buffer_size=1)
            seen["on another thread"].append(len(list(ahead)))
        except RuntimeError as error:
            seen["on another thread"].append(
                "ThreadPrefetchIterDataset" in str(error) and "refused"
            )

    if args.process_id == 0:  # the others take no part
        local = jd.Loader(source, WHOLE_RECIPE, **OPTIONS, sharding=jax.local_devices()[0])
        seen["digests"]["local"] = [digest(batch) for batch in local]
    seen["refusals"] = []
    is_first = args.process_id == 0
    for data, seed in [
        (source, args.process_id),
        (jd.subset(source, [args.process_id]), 0),
        (jd.FolderSource(args.folder, color="rgb" if is_first else "bgr"), 0),
        (jd.FolderSource(args.folder, exif=is_first), 0),
        (jd.PackedSource(args.packs[is_first]), 0),
        ([np.full((2, 2, 3), is_first, np.uint8)] * 16, 0),
    ]:
        try:
            jd.Loader(data, batch_size=16, seed=seed)
        except jd.DataError as error:
            seen["refusals"].append(str(error))
    print(json.dumps(seen))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("state")
    parser.add_argument("packs", nargs=2)
    parser.add_argument("--coordinator-address")
    parser.add_argument("--num-processes", type=int)
    parser.add_argument("--process-id", type=int)
    main(parser.parse_args())
