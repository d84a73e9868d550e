"""What reaches a batch, whatever transforms do."""

import dataclasses
import warnings

import grain
import jax
import numpy as np
import pytest
from helpers import digest, digests, drawn, encoded, make_tree, noise

import jaxdata as jd
from jaxdata import fields, ops

IMAGES, SEG = noise(16, 6, 6, 3), noise(16, 6, 6, seed=1)
LABELS, WEIGHTS = np.arange(16) % 3, np.linspace(0, 1, 16, dtype=np.float32)
CAPTIONS = [f"café {number}" for number in range(16)]
ITEMS = [
    {"image": image, "label": label, "seg": seg, "weight": weight, "caption": caption}
    for image, label, seg, weight, caption in zip(
        IMAGES, LABELS, SEG, WEIGHTS, CAPTIONS, strict=True
    )
]
SOURCES = {
    "arrays": jd.ArraySource(
        IMAGES, LABELS, fields={"seg": fields.Array(SEG), "weight": WEIGHTS, "caption": CAPTIONS}
    ),
    "external": jd.ExternalSource(
        ITEMS, fields={"seg": fields.Array("seg"), "weight": "weight", "caption": "caption"}
    ),
}
ARRAYS = SOURCES["arrays"]


@dataclasses.dataclass
class Do(grain.transforms.Map):
    function: object

    def map(self, example):
        return self.function(example)


def sets(**makers):
    return Do(lambda example: {**example, **{k: make(example) for k, make in makers.items()}})


def first(source, transforms=(), **options):
    return jd.Loader(source, transforms, batch_size=8, **options).host_batches[0]


def in_place(example):
    example["seg"][:] = example["seg"][:, ::-1].copy()
    return example


def in_even_rows(example):
    return example if example["index"] % 2 else {**example, "seg": example["seg"][:, ::-1]}


FLIPPED = SEG[:8, :, ::-1]
CHANGES = {
    "no transform": ([], SEG[:8]),
    "untouched": ([Do(lambda example: example)], SEG[:8]),
    "dropped": ([Do(lambda example: {"image": example["image"]})], SEG[:8]),
    "asarray": ([sets(seg=lambda example: np.asarray(example["seg"]))], SEG[:8]),
    "copied": ([sets(seg=lambda example: example["seg"][:, ::-1].copy())], FLIPPED),
    "in place": ([Do(in_place)], FLIPPED),
    "in some rows": (
        [Do(in_even_rows)],
        np.where(np.arange(8)[:, None, None] % 2, SEG[:8], FLIPPED),
    ),
    "resized and cast": (
        [sets(seg=lambda e: e["seg"][::2] / np.float32(2))],
        SEG[:8, ::2] / np.float32(2),
    ),
    "after our ops": ([ops.RandomResizedCrop(4), ops.ColorJitter(0.5)], SEG[:8]),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_declared_field_reaches_every_batch(source, change):
    transforms, expected = CHANGES[change]
    loader = jd.Loader(SOURCES[source], transforms, batch_size=8)
    for batch in (loader.host_batches[0], loader[0], next(iter(loader))):
        np.testing.assert_array_equal(np.asarray(batch["seg"]), expected, strict=True)
        np.testing.assert_array_equal(np.asarray(batch["weight"]), WEIGHTS[:8], strict=True)
        np.testing.assert_array_equal(batch["label"], LABELS[:8])
    np.testing.assert_array_equal(SEG, noise(16, 6, 6, seed=1))


@pytest.mark.parametrize("source", SOURCES)
def test_text_stays_on_the_host(source):
    loader = jd.Loader(SOURCES[source], batch_size=8)
    assert loader.host_batches[1]["caption"].tolist() == CAPTIONS[8:]
    assert sorted(loader[1]) == ["image", "index", "label", "mask", "seg", "weight"]


def test_a_plain_number_takes_the_declared_type():
    zero_at_first = sets(weight=lambda e: e["weight"] if e["index"] else 0)
    np.testing.assert_array_equal(
        first(ARRAYS, [zero_at_first])["weight"], WEIGHTS[:8], strict=True
    )


@pytest.mark.parametrize(
    "passed", [lambda x: x, np.asarray, np.copy], ids=["as is", "asarray", "a copy"]
)
def test_an_undeclared_key_that_keeps_its_values_is_not_batched(passed):
    keys = sorted(first(ITEMS, [sets(seg=lambda e: passed(e["seg"]))]))
    assert keys == sorted(first(ITEMS)) == ["image", "index", "label", "mask"]


def test_new_keys_are_batched_in_jaxs_types():
    batch = first(ITEMS, [sets(n=lambda _: 1, x=lambda _: np.float64(2))])
    assert (batch["n"].dtype, batch["x"].dtype) == (np.int32, np.float32)


@pytest.mark.parametrize("change", ["copied", "in place", "in some rows"])
@pytest.mark.parametrize("threads", [1, 4])
def test_an_undeclared_key_reaches_the_batch_however_it_is_changed(change, threads):
    transforms, expected = CHANGES[change]
    batch = jd.Loader(ITEMS, transforms, batch_size=8, threads=threads)[0]
    np.testing.assert_array_equal(batch["seg"], expected)
    np.testing.assert_array_equal(SEG, noise(16, 6, 6, seed=1))


def test_an_undeclared_key_is_in_a_batch_in_which_no_row_changes_it():
    clipped = sets(weight=lambda e: min(e["weight"], np.float32(0.8)))
    np.testing.assert_array_equal(first(ITEMS, [clipped])["weight"], WEIGHTS[:8])


def test_an_undeclared_key_that_hardly_ever_changes_is_refused():
    items = [{"image": IMAGES[0], "n": n} for n in range(5000)]
    clipped = sets(n=lambda e: max(e["n"], 1))
    with pytest.raises(ValueError, match=r"ExternalSource\(dataset, fields=\['n'\]\)"):
        first(items, [clipped])
    assert first(jd.ExternalSource(items, fields=["n"]), [clipped])["n"][:3].tolist() == [1, 1, 2]


def test_a_new_key_that_only_some_rows_set_is_refused():
    with pytest.raises(jd.DataError, match=r"only 4 of a batch's 8 rows have 'odd'.*fields="):
        first(ITEMS, [Do(lambda e: {**e, "odd": 1} if e["index"] % 2 else e)])


def test_a_transform_may_fill_one_array_again_and_again():
    scratch = np.empty_like(IMAGES[0])
    invert = sets(image=lambda e: np.invert(e["image"], scratch), copy=lambda _: scratch)
    batch = first(ARRAYS, [invert])
    np.testing.assert_array_equal([batch["image"], batch["copy"]], [~IMAGES[:8]] * 2)


def test_integers_among_floats_are_not_truncated():
    batch = first(ARRAYS, [sets(half=lambda e: e["index"] / 2 if e["index"] else 0)])
    np.testing.assert_array_equal(batch["half"], np.arange(8, dtype=np.float32) / 2, strict=True)


def test_a_nested_dict_is_batched():
    meta = sets(meta=lambda e: {"twice": 2 * e["index"], "deep": {"pair": [e["index"], 1]}})
    loader = jd.Loader(ARRAYS, [meta, ops.Normalize(0, 1)], batch_size=8)
    batch = jax.device_get(loader[1])["meta"]
    assert batch["twice"].tolist() == list(range(16, 32, 2))
    assert batch["deep"]["pair"].tolist() == [[index, 1] for index in range(8, 16)]
    assert loader.element_spec["meta"]["deep"]["pair"].shape == (8, 2)


def test_what_no_array_can_hold_is_left_out_with_one_warning():
    loader = jd.Loader(ARRAYS, [sets(note=lambda _: "text")], batch_size=8)
    with pytest.warns(UserWarning, match="'note' is left out") as caught:
        assert not any("note" in batch for batch in loader)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([sets(mask=lambda e: e["seg"] > 9)], "has its own 'mask'"),
        ([sets(index=lambda e: e["index"] + 1)], "has its own 'index'"),
        ({"a": [sets(b=lambda _: 1)], "b": []}, "has its own 'b'"),
        ({"a": [sets(n=lambda _: 1)], "b": [sets(n=lambda _: 2)]}, "'a' and 'b' both write 'n'"),
        ({"a": [Do(in_place)], "b": [Do(in_even_rows)]}, "'a' and 'b' both write 'seg'"),
        ({"seg": []}, "names other than"),
        ([sets(id=lambda _: 2**40)], "'id': 1099511627776 does not fit in int32"),
        ([sets(id=lambda _: np.array([2**31]))], "'id': 2147483648 does not fit in int32"),
        ([sets(id=lambda _: 2**70)], "'id': .* is not a number of up to 64 bits"),
        (
            [sets(ids=lambda e: np.arange(e["index"]))],
            r"'ids': it is of shape \(0,\) for .*example 0",
        ),
        ([sets(ids=lambda _: [[1], [1, 2]])], "'ids': .* differ in length"),
    ],
)
def test_what_would_vanish_or_change_is_refused_by_name(transforms, message):
    with pytest.raises(ValueError, match=message):
        jd.Loader(ARRAYS, transforms, batch_size=8)[0]


def test_a_wide_integer_is_whole_on_the_host_and_fits_if_it_can():
    source = jd.ArraySource(IMAGES, fields={"id": np.arange(16) << 28})
    loader = jd.Loader(source, batch_size=8)
    assert loader[0]["id"].tolist() == [number << 28 for number in range(8)]
    assert loader.host_batches[1]["id"].tolist() == [number << 28 for number in range(8, 16)]
    with pytest.raises(jd.DataError, match="jax_enable_x64"):
        loader[1]


def test_each_view_gets_its_own_copy_and_one_may_change_a_field():
    views = {"a": [Do(in_place)], "b": [sets(seen=lambda e: e["seg"].copy())]}
    batch = first(ARRAYS, views)
    np.testing.assert_array_equal([batch["seg"], batch["seen"]], [FLIPPED, SEG[:8]])


def test_views_may_set_one_key_to_the_same_value():
    same = {name: [sets(n=lambda e: e["label"] + 1)] for name in "ab"}
    np.testing.assert_array_equal(first(ARRAYS, same)["n"], LABELS[:8] + 1)


def test_transforms_see_the_index_and_the_name(tree):
    source = jd.subset(jd.FolderSource(tree), range(20, 30))
    seen = sets(at=lambda e: e["index"], number=lambda e: int(e["name"][4:7]))
    batch = first(source, [ops.Resize((4, 4)), seen], shuffle=True)
    assert "name" not in batch and batch["at"].tolist() == batch["index"].tolist()
    assert batch["number"].tolist() == [int(source.names[index][4:7]) for index in batch["index"]]


def test_apply_reads_and_writes_any_key():
    transforms = [
        ops.Apply(str.upper, input="caption", output="loud"),
        ops.Apply(np.negative, input="weight"),
        ops.Apply(np.max, input="image", output="peak"),
        ops.Apply(np.invert, input="image"),
        ops.Apply(lambda label: label + 1, input="label"),
        ops.Cast("int32"),
        ops.Apply(lambda text: list(text.encode()[:3]), input="loud", output="tokens"),
    ]
    batch = first(ARRAYS, transforms)
    assert batch["loud"][2] == "CAFÉ 2" and batch["tokens"].tolist() == [list(b"CAF")] * 8
    np.testing.assert_array_equal(batch["weight"], -WEIGHTS[:8])
    np.testing.assert_array_equal(batch["peak"], IMAGES[:8].max(axis=(1, 2, 3)))
    np.testing.assert_array_equal(batch["image"], ~IMAGES[:8])
    np.testing.assert_array_equal(batch["label"], LABELS[:8] + 1)


def test_apply_names_an_input_that_is_missing():
    with pytest.raises(ValueError, match=r"Apply\(len, input='txt'\) needs 'txt'.*fields="):
        first(ARRAYS, [ops.Apply(len, input="txt")])


def test_apply_may_not_write_the_mask():
    with pytest.raises(ValueError, match="its own 'mask'"):
        ops.Apply(len, input="seg", output="mask")


def test_apply_on_a_field_changes_no_pixel():
    photos, crop = [encoded(drawn(1000, 1100))] * 8, ops.RandomResizedCrop(16)  # shrunk in the DCT
    with_apply = first(photos, [ops.Apply(abs, input="index", output="n"), crop])
    np.testing.assert_array_equal(with_apply["image"], first(photos, [crop])["image"])


def test_a_skipped_row_has_its_substitutes_fields():
    items = [{"image": b"" if n == 2 else encoded(IMAGES[n], "PNG"), "n": n} for n in range(8)]
    with pytest.warns(UserWarning, match="skipped"):
        batch = first(jd.ExternalSource(items, fields=["n"]), on_error="skip")
    assert batch["n"][2] != 2 and not batch["mask"][2]
    np.testing.assert_array_equal(batch["image"], IMAGES[batch["n"]])


def test_fields_do_not_depend_on_threads_or_workers():
    def batches(**options):
        transforms = [Do(in_even_rows), ops.Apply(len, input="caption", output="length")]
        with jd.Loader(ARRAYS, transforms, batch_size=8, shuffle=True, **options) as loader:
            return digests(loader)

    assert batches(threads=1) == batches(threads=8) == batches(processes=1)


def test_a_batch_does_not_depend_on_those_built_before(tmp_path):
    make_tree(tmp_path, 8, size=(8, 8), classes=["a"])
    source = jd.FolderSource(make_tree(tmp_path, 8, size=(9, 9), classes=["b"]))
    alone = [digest(jd.Loader(source, batch_size=8)[step]) for step in (0, 1)]
    loader = jd.Loader(source, batch_size=8)
    assert [digest(loader[step]) for step in (1, 0, 1)] == [alone[1], *alone]
    with pytest.warns(UserWarning, match="'image' changes its shape or type at step 1"):
        assert digests(loader) == alone
    with warnings.catch_warnings(action="error"):
        list(jd.Loader(source, [ops.Resize((8, 8))], batch_size=8))


TOKENS = [[1, 2, 3], [], [4]] + [[5]] * 5


def test_ragged_values_are_padded_to_a_stated_length():
    padded = fields.Array(TOKENS, length=4, fill=-1)
    batch = first(jd.ArraySource(IMAGES[:8], fields={"tokens": padded}))
    assert batch["tokens"][:3].tolist() == [[1, 2, 3, -1], [-1] * 4, [4, -1, -1, -1]]


@pytest.mark.parametrize(("length", "message"), [(None, "length="), (2, "more than")])
def test_ragged_values_need_a_length_that_holds_them(length, message):
    with pytest.raises(jd.DataError, match=message):
        jd.ArraySource(IMAGES[:8], fields={"tokens": fields.Array(TOKENS, length=length)})
