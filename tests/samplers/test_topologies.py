"""Each sampler, and examples with frames, keep the promises."""

import json

import jax
import pytest
from helpers import PROGRAMS, digest, digests, hosts, make_tree, outputs
from programs.samplers_host import loaders
from scenes import make_episodes
from videos import video_tree

NAMES = "buckets", "classes", "function", "cameras", "videos"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    make_tree(folder / "photos", 37)
    make_episodes(folder / "episodes")
    video_tree(folder / "videos")
    return folder


def state_at(loader, step):
    return loader.iter(step).get_state()


@pytest.mark.parametrize(
    ("count", "devices"),
    [(2, 2), *(pytest.param(*own, marks=pytest.mark.long) for own in ((1, 4), (4, 1)))],
)
def test_every_topology_gives_the_same_batches_and_resumes(data, count, devices):
    alone = loaders(data, sharding=jax.devices()[0])
    states = json.dumps({name: state_at(loader, 3) for name, loader in alone.items()})
    with hosts(count, devices, PROGRAMS / "samplers_host.py", data, states) as processes:
        expected = {name: digests(loader) for name, loader in alone.items()}
        reports = [json.loads(out.splitlines()[-1]) for out in outputs(processes)]

    for seen in reports:
        for name, own in expected.items():
            assert seen[name] == own + own[3:], name
        if count > 1:
            assert seen["refusal"][0] == 1 and "the sampler gives" in seen["refusal"][1]


@pytest.mark.parametrize("name", NAMES)
def test_any_step_needs_no_earlier_one(data, name):
    batches = list(loaders(data)[name])
    loader = loaders(data, threads=1)[name]
    for step in reversed(range(len(batches))):
        assert loader.indices(step).tolist() == batches[step]["index"].tolist()
        assert digest(loader[step]) == digest(batches[step])


def test_golden_orders(data):
    orders = {name: loaders(data)[name].indices(7).tolist() for name in NAMES[:2]}
    assert orders["buckets"] == [14, 35, 27, 26, 5, -1, -1, -1]
    assert orders["classes"] == [5, 6, 1, 10, 29, 30, 33, 31]
