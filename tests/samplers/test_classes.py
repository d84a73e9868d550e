import numpy as np
import pytest
from helpers import make_tree, write

import jaxdata as jd
from jaxdata.fields.label import UNREADABLE
from jaxdata.samplers import Classes
from jaxdata.samplers.base import Batching
from jaxdata.samplers.classes import ClassSampler

COUNTS = [1, 3, 4, 9, 50, 0, 13, 20]
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(8), COUNTS))
SOURCE = jd.ArraySource(np.zeros((100, 1, 1), np.uint8), LABELS)


def test_batches_hold_different_classes_side_by_side():
    loader = jd.Loader(SOURCE, batch_size=16, epochs=None, sampler=Classes(4))
    groups = np.array([loader.indices(step) for step in range(700)]).reshape(700, 4, 4)
    labels = LABELS[groups]
    assert loader.steps_per_epoch == 7 and loader[6]["mask"].all()
    assert (labels == labels[..., :1]).all() and (np.diff(np.sort(labels[..., 0])) > 0).all()
    distinct = 1 + (np.diff(np.sort(groups)) > 0).sum(axis=2)
    assert (distinct == np.minimum(COUNTS, 4)[labels[..., 0]]).all()
    visits = np.delete(np.bincount(labels[..., 0].ravel()), 5)
    assert visits.min() > 350 and visits.max() < 450 and set(groups.ravel()) == set(range(100))


def test_classes_of_one_size_show_each_example_once_an_epoch():
    source = jd.ArraySource(np.zeros((96, 1, 1), np.uint8), np.arange(96) % 12)
    loader = jd.Loader(source, batch_size=8, sampler=Classes(2))
    first, second = ([i for b in loader.epoch(e) for i in b["index"].tolist()] for e in (0, 1))
    assert sorted(first) == sorted(second) == list(range(96)) and first != second


@pytest.mark.parametrize(
    ("source", "per_class", "message"),
    [
        (SOURCE, 3, "multiple"),
        (SOURCE, 2, "needs 8 classes"),
        (jd.ArraySource(np.zeros((99, 1, 1), np.uint8)), 2, "one label"),
    ],
)
def test_what_cannot_work_is_refused_at_once(source, per_class, message):
    with pytest.raises(ValueError, match=message):
        jd.Loader(source, batch_size=16, sampler=Classes(per_class))


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_skipped_examples_row_keeps_its_class(tmp_path):
    write(make_tree(tmp_path, 24, (8, 8)) / "bee/001.jpg", "<html>")
    options = {"batch_size": 8, "epochs": 4, "on_error": "skip", "sampler": Classes(4)}
    loader = jd.Loader(jd.FolderSource(tmp_path), **options)
    labels = np.array([batch["label"] for batch in loader]).reshape(-1, 4)
    assert loader.errors and (labels == labels[:, :1]).all()


def test_examples_without_a_class_are_neither_drawn_nor_substituted():
    labels = np.array([-1, 7, UNREADABLE, 2] * 8, np.int32)
    sampler = ClassSampler(Batching(32, 8, 0, False, False), Classes(4), labels)
    drawn = sampler.examples(0, np.arange(32))
    assert set(drawn) == set(range(1, 32, 2))
    others = sampler.substitutes(0, drawn, np.arange(32) / 32)
    assert (labels[others] == labels[drawn]).all()
