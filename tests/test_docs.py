"""Runs each page's `python` blocks and the jaxdata commands in its `sh` blocks, in order.

A `python` block whose first line is a comment such as `# my_config.py` is saved as that file.
"""

import inspect
import itertools
import json
import re
import shlex
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from helpers import ROOT, by_pillow, drawn, encoded, make_tree, run_python, tar_bytes, write
from scenes import blocks, coco_file, make_episodes

import jaxdata as jd
from jaxdata.cli import main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def make_data_with_fields(root):
    for split, number in itertools.product(("train", "val"), range(8)):
        write(root / f"camvid/{split}/images/{number}.jpg", encoded(drawn(24, 32, number)))
        write(
            root / f"camvid/{split}/masks/{number}.png", encoded(blocks(24, 32, classes=12), "PNG")
        )
    coco_file(root / "coco")
    write(root / "pairs/small.png", encoded(drawn(20, 24), "PNG"))
    write(root / "pairs/large.png", encoded(drawn(80, 96), "PNG"))
    write(root / "pairs.csv", "path,large\npairs/small.png,pairs/large.png\n")


def make_captioned_shards(folder):
    for shard in range(2):
        files = {}
        for number in range(24 * shard, 24 * shard + 24):
            captions = [f"caption {n} of photo {number}" for n in range(5)]
            size = [(300, 400), (400, 300), (300, 300), (100, 100)][number % 4]
            files[f"{number}.jpg"] = encoded(drawn(*size, number))
            files[f"{number}.json"] = json.dumps(
                {"score": number % 9, "captions": captions}
            ).encode()
        write(folder / f"{shard}.tar", tar_bytes(files))


def page_case(page):
    trains = page.name in (
        "getting-started.md",
        "masks.md",
        "own-model.md",
        "samplers.md",
        "video.md",
    )
    return pytest.param(page, id=page.name, marks=[pytest.mark.long] * trains)


@pytest.mark.parametrize("page", list(map(page_case, PAGES)))
def test_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "video.md":
        make_episodes(tmp_path / "episodes")
    if page.name == "samplers.md":
        request.getfixturevalue("hub")
        make_captioned_shards(tmp_path / "web")
    make_tree(tmp_path / "photos/train", 40)
    make_tree(tmp_path / "photos/val", 6, seed=1)
    make_tree(tmp_path / "unsorted", 3, classes=["."])
    make_data_with_fields(tmp_path)
    shutil.make_archive(tmp_path / "unsorted", "zip", tmp_path / "unsorted")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in blocks_of(page):
        if language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            (tmp_path / file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for line in code.splitlines():
                assert main(shlex.split(line.removeprefix("jaxdata "))) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], file


def test_the_example_of_a_new_format_is_under_60_lines():
    page = ROOT / "docs/architecture.md"
    [example] = [code for _, code in blocks_of(page) if "FormatSource" in code]
    assert len(example.splitlines()) < 60


def run_examples(page, folder, count=None):
    """What the page's first examples print there, in a process with one device."""
    code = "".join(code for _, code in blocks_of(ROOT / "docs" / page)[:count])
    return run_python("-c", code, cwd=folder, env={"JAX_NUM_CPU_DEVICES": "1"})


def weights_in(checkpoint):
    def plain(array):
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(array) if is_key else array

    return jax.tree.map(plain, ocp.StandardCheckpointer().restore(checkpoint / "model"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("page", "count", "folder"),
    [("masks.md", 1, "segmenter"), ("own-model.md", 2, "saved")],
    ids=["segmentation", "dropout and batch norm"],
)
def test_a_loop_resumes_to_the_same_weights(page, count, folder, tmp_path):
    make_data_with_fields(tmp_path)
    make_tree(tmp_path / "photos/train", 40)
    run_examples(page, tmp_path, count)
    first, *later = sorted((tmp_path / folder).iterdir(), key=lambda step: int(step.name))
    unbroken, written = weights_in(later[-1]), first.stat().st_mtime_ns
    for checkpoint in later:
        shutil.rmtree(checkpoint)

    run_examples(page, tmp_path, count)

    jax.tree.map(np.testing.assert_array_equal, weights_in(later[-1]), unbroken)
    assert first.stat().st_mtime_ns == written


@pytest.mark.long
def test_the_segmentation_example_beats_each_pixels_most_frequent_class(camvid_sample, tmp_path):
    train, val = (
        np.array([by_pillow(file, "L") for file in (camvid_sample / split / "masks").iterdir()])
        for split in ("train", "val")
    )
    most_frequent = np.argmax([(train == label).sum(axis=0) for label in range(11)], axis=0)
    baseline = 100 * (val == most_frequent)[val != 11].mean()
    (tmp_path / "camvid").symlink_to(camvid_sample)
    assert float(run_examples("masks.md", tmp_path, 1).split("%")[0]) > baseline + 10


@pytest.mark.parametrize(
    ("module", "pages"),
    [
        (jd, ["api"]),
        (jd.samplers, ["samplers"]),
        (jd.training, ["api"]),
        (jd.ops, ["ops", "video"]),
        (jd.fields, ["fields", "masks"]),
    ],
    ids=["jaxdata", "samplers", "training", "ops", "fields"],
)
def test_every_public_name_is_listed_with_its_arguments(module, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    for name in set(module.__all__) - {"ops", "fields", "samplers", "DataError"}:
        public = getattr(module, name)
        parameters = inspect.signature(public.__init__ if name == "ResNet" else public).parameters
        arguments = [argument for argument in parameters if argument != "self"]
        listed = re.findall(rf"^\| `{name}\((.*?)\)`", text, re.MULTILINE)
        assert arguments in [re.findall(r"\w+", row) for row in listed], name
