import numpy as np
import pytest
from helpers import by_pillow, drawn, encoded, make_tree, noise, write

import jaxdata as jd


def test_every_pixel_counts_the_same(tree):
    pixels = np.concatenate([by_pillow(file).reshape(-1, 3) for file in tree.glob("*/*")]) / 255
    expected = [pixels.mean(axis=0), pixels.std(axis=0)]
    np.testing.assert_allclose(jd.stats(jd.FolderSource(tree)), expected, rtol=1e-10)


def test_the_sample_is_seeded():
    source = jd.ArraySource(noise(100, 2, 2))
    first, again, other = (jd.stats(source, sample=10, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_results_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    source = jd.FolderSource(make_tree(tmp_path, 3))
    first = jd.stats(source)
    with monkeypatch.context() as patch:
        patch.setattr("jaxdata.datasets.statistics._measure", None)
        assert jd.stats(source) == first
    write(tmp_path / "ant/000.jpg", encoded(drawn(seed=9)))
    assert jd.stats(jd.FolderSource(tmp_path)) != first


def test_a_bad_file_is_named_or_skipped(tmp_path):
    write(make_tree(tmp_path, 3) / "ant/000.jpg", "")
    source = jd.FolderSource(tmp_path)
    with pytest.raises(jd.DataError, match=r"000\.jpg"):
        jd.stats(source)
    assert jd.stats(source, on_error="skip") == jd.stats(jd.subset(source, [1, 2]))
