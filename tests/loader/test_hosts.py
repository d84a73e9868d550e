"""Real processes under `jax.distributed`, on loopback."""

import json

import jax
import pytest
from helpers import PROGRAMS, digest, digests, hosts, make_tree, outputs, write
from programs.host import OPTIONS
from programs.recipes import FIELDS_RECIPE, WHOLE_RECIPE
from scenes import scenes

import jaxdata as jd


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize(
    ("count", "devices"),
    [(1, 4), (2, 2), pytest.param(4, 1, marks=pytest.mark.long)],
    ids=["1 host", "2 hosts", "4 hosts"],
)
def test_every_topology_gives_the_same_global_batches(tmp_path, count, devices):
    folder = make_tree(tmp_path / "images", 37)
    packs = [tmp_path / "80", tmp_path / "90"]
    for pack in packs:
        jd.pack(jd.FolderSource(folder), pack, quality=int(pack.name))
    write(folder / "cat/035.jpg", "<html>")
    loader = jd.Loader(jd.FolderSource(folder), WHOLE_RECIPE, **OPTIONS, sharding=jax.devices()[0])
    expected, state = digests(loader), {**iter(loader).get_state(), "step": 2}
    options = {**OPTIONS, "shuffle_buffer": 16, "sharding": jax.devices()[0]}
    buffered = digests(jd.Loader(jd.PackedSource(packs[0]), WHOLE_RECIPE, **options))
    with_fields = digests(
        jd.Loader(scenes(20), FIELDS_RECIPE, **OPTIONS, sharding=jax.devices()[0])
    )
    unsplit = digest(jd.Loader(jd.FolderSource(folder), WHOLE_RECIPE[:1], batch_size=16)[0])
    program = PROGRAMS / "host.py", folder, json.dumps(state), *packs
    with hosts(count, devices, *program) as processes:
        reports = [json.loads(out.splitlines()[-1]) for out in outputs(processes)]

    for seen in reports:
        assert seen["digests"] == dict.fromkeys(seen["digests"], expected)
        assert seen["resumed"] == expected[2:] and seen["state"] == {**state, "step": 3}
        assert seen["buffered"] == buffered + buffered[2:]
        assert seen["fields"] == with_fields
        assert seen["split images"] == {"digest": unsplit, "piece": [8, 8, 16, 3]}
        assert seen["memory kinds"] == ["pinned_host"]
        assert seen["on another thread"] == [6, 6 if count == 1 else "refused"]
        assert seen["opened"] == seen["held"]
        assert len(seen["opened"]["data"]) == 16 // count
        assert len(seen["opened"]["data x model"]) == {1: 16, 2: 16, 4: 8}[count]
        if count > 1:
            causes = "seed", "data", "color", "exif", "loss", "pixels"
            for refusal, cause in zip(seen["refusals"], causes, strict=True):
                assert "hosts see different" in refusal and f" in {cause} " in refusal
    assert len(reports[0]["digests"]) == 6
