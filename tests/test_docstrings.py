"""Every public name has a docstring with an example, and the example gives what it shows."""

import doctest
import inspect
import re

import example_data
import example_formats
import pytest

import jaxdata as jd
from jaxdata.loader.iterator import LoaderIterator
from jaxdata.sources.base import Source

MAKERS = example_data.MAKERS | example_formats.MAKERS
MEMBERS = {
    Source: ["column", "sizes"],
    jd.CocoSource: ["results"],
    jd.Loader: [
        *("epoch", "iter", "indices", "close", "steps_per_epoch"),
        *("element_spec", "element_specs", "host_batches", "errors"),
    ],
    LoaderIterator: ["get_state", "set_state", "start_prefetch", "close"],
    jd.imaging.window: ["Window"],
    jd.imaging.decode: ["open_image"],
    jd.samplers.Buckets: ["of_area"],
    jd.training.ResNet: ["features"],
}
MODULES = jd, jd.ops, jd.fields, jd.samplers, jd.training
PUBLIC = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner, names in [*((module, module.__all__) for module in MODULES), *MEMBERS.items()]
    for name in names
    if name != "RayExecutor"  # programs/cluster.py runs its example, on a cluster
}
TRAINS = {f"jaxdata.training.{name}" for name in ("train", "evaluate", "load")}
DOWNLOADS = {"jaxdata.training.load_pretrained"}


def case(name):
    return pytest.param(name, marks=[pytest.mark.long] * (name in TRAINS or "ResNet" in name))


@pytest.mark.parametrize("name", list(map(case, PUBLIC)))
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch, request):
    if name in DOWNLOADS:
        request.getfixturevalue("hub")
    public = PUBLIC[name]
    text = inspect.cleandoc(public.__doc__ or "")  # its own, and not one that it inherits
    for file, make in MAKERS.items():
        if re.search(rf'"{re.escape(file)}["/]', text):
            make(tmp_path / file)
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(text, {"__name__": __name__}, name, None, None)
    assert any(example.want for example in test.examples), "no example shows a result"
    flags, report = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS, []
    results = doctest.DocTestRunner(optionflags=flags).run(test, out=report.append)
    assert not results.failed, "".join(report)
