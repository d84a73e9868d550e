import re

import cv2
import numpy as np
import pytest
from helpers import by_pillow, drawn, encoded, write
from PIL import Image
from scenes import blocks, mask_folders

import jaxdata as jd
from jaxdata import fields, ops

COLORS = [(128, 0, 0), (0, 128, 64), (7, 7, 7)]


def test_vocs_masks_keep_their_indices_and_their_255(real_data):
    source = jd.load(real_data / "voc-sample")
    files = sorted((real_data / "voc-sample/SegmentationClass").iterdir())
    flipped = jd.Loader(source, [ops.RandomFlip(1), ops.PadToSize(500)], batch_size=8)[0]
    assert len(source) == len(files) == 3 and (source[0]["segmentation"] == 255).any()
    for number, file in enumerate(files):
        height, width = (expected := np.asarray(Image.open(file))).shape
        np.testing.assert_array_equal(source[number]["segmentation"], expected)
        np.testing.assert_array_equal(
            flipped["segmentation"][number, :height, :width], expected[:, ::-1]
        )


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "masks"),
        ("Images", "Masks"),
        ("JPEGImages", "SegmentationClass"),
        ("train/images", "train/masks"),
        ("images/train", "masks/train"),
        ("images/city", "masks/city"),
    ],
)
def test_load_pairs_images_with_masks(tmp_path, images, masks):
    mask_folders(tmp_path, images=images, masks=masks)
    source = jd.load(tmp_path)
    assert len(source) == 3 and source.labels is None and source.holds(tmp_path / masks / "new")
    np.testing.assert_array_equal(source[2]["segmentation"], blocks(20, 30, 2))
    np.testing.assert_array_equal(source[2]["image"], by_pillow(tmp_path / images / "2.jpg"))


def test_a_test_split_may_lack_masks(tmp_path):
    mask_folders(tmp_path / "train")
    mask_folders(tmp_path / "val", 2)
    write(tmp_path / "test/images/0.jpg")
    assert len(jd.load(tmp_path, split="val")) == 2
    assert list(jd.load(tmp_path, split="test", ignore=0)[0]) == ["image"]


def test_options_for_a_plain_folder_still_give_one(tmp_path):
    mask_folders(tmp_path)
    assert len(jd.load(tmp_path, labeled=False)) == 6
    assert jd.load(tmp_path, classes=["masks", "images"]).labels.tolist() == [1, 1, 1, 0, 0, 0]


def test_a_missing_mask_is_named_and_skipped_only_on_request(tmp_path):
    images, masks = mask_folders(tmp_path)
    (masks / "1.png").unlink()
    with pytest.raises(jd.DataError, match=r"1\.jpg: it has no mask in .*skip_unpaired=True"):
        jd.load(tmp_path)
    assert jd.SegmentationSource(images, masks, skip_unpaired=True).names == ["0.jpg", "2.jpg"]


@pytest.mark.parametrize("masks", ["masks", "images", "images/masks"])
def test_the_suffix_that_the_error_names_pairs_them(tmp_path, masks):
    folders = mask_folders(tmp_path, masks=masks, suffix="_L")
    with pytest.raises(ValueError, match="mask_suffix="):
        jd.SegmentationSource(*folders)
    source = jd.SegmentationSource(*folders, mask_suffix="_L")
    assert source.names == ["0.jpg", "1.jpg", "2.jpg"]
    np.testing.assert_array_equal(source[1]["segmentation"], blocks(20, 30, 1))


def test_two_files_with_one_stem_are_refused(tmp_path):
    write(mask_folders(tmp_path)[1] / "1.bmp", encoded(blocks(20, 30), "BMP"))
    with pytest.raises(jd.DataError, match=r"1\.bmp and 1\.png have one stem"):
        jd.load(tmp_path)


def test_a_spare_mask_is_counted(tmp_path):
    (mask_folders(tmp_path)[0] / "1.jpg").unlink()
    assert jd.load(tmp_path).left_out == ["1 masks without an image: '1.png'"]


def test_masks_in_jpegs_take_the_nearest_of_their_colours(tmp_path):
    mask = blocks(32, 32, side=16, classes=3)
    write(tmp_path / "images/0.jpg", encoded(drawn(32, 32)))
    write(tmp_path / "masks/0.jpg", encoded(np.uint8(COLORS)[mask], subsampling=0))
    with pytest.raises(jd.DataError, match=r"a JPEG.*colors="):
        jd.load(tmp_path)[0]
    np.testing.assert_array_equal(jd.load(tmp_path, colors=COLORS)[0]["segmentation"], mask)


def test_palettes_that_number_a_colour_differently(tmp_path):
    mask = blocks(20, 30, classes=2)
    for number, order in enumerate([[0, 1], [1, 0]]):
        (image := Image.fromarray(np.uint8(order)[mask])).putpalette(
            np.uint8(COLORS)[order].tobytes()
        )
        write(tmp_path / f"masks/{number}.png", encoded(image, "PNG"))
        write(tmp_path / f"images/{number}.jpg", encoded(drawn(20, 30)))
    with pytest.raises(jd.DataError, match="several numbers") as caught:
        jd.load(tmp_path)
    source = jd.load(tmp_path, colors=eval(re.search(r"colors=(.*\])", str(caught.value))[1]))
    np.testing.assert_array_equal([example["segmentation"] for example in source], [1 - mask] * 2)


def test_a_mask_of_another_size_is_named(tmp_path):
    write(mask_folders(tmp_path)[1] / "1.png", encoded(blocks(10, 15), "PNG"))
    with pytest.raises(
        jd.DataError, match=r"1\.jpg: .*masks/1\.png: it is 15x10, and its image is 30x20"
    ):
        jd.Loader(jd.load(tmp_path), [ops.Resize((8, 8))], batch_size=8)[0]


def test_a_value_outside_the_classes_is_named(tmp_path):
    mask_folders(tmp_path)
    with pytest.raises(jd.DataError, match="neither one of its 2 classes nor ignore=255"):
        jd.load(tmp_path, classes=["road", "sky"])[0]


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"colors": COLORS}, [0, 1, 2]),
        ({"colors": dict(zip(COLORS, [5, 5, 255], strict=True))}, [5, 5, 255]),
        ({"classes": dict(zip("abc", COLORS, strict=True))}, [0, 1, 2]),
    ],
    ids=["in order", "with values", "with names"],
)
def test_masks_in_colour(tmp_path, options, values):
    mask = blocks(20, 30, classes=3)
    write(mask_folders(tmp_path, 1)[1] / "0.png", encoded(np.uint8(COLORS)[mask], "PNG"))
    np.testing.assert_array_equal(
        jd.load(tmp_path, **options)[0]["segmentation"], np.take(values, mask)
    )


DISC = np.hypot(*np.mgrid[-16:16, -16:16]) < 9.5
WHITE_DISCS = {
    "exact": encoded(DISC * np.uint8(255), "PNG"),
    "in RGB": encoded(np.dstack([DISC * np.uint8(255)] * 3), "PNG"),
    "one bit": encoded(Image.fromarray(DISC), "PNG"),
    "soft edges": encoded(cv2.GaussianBlur(DISC * np.uint8(255), (3, 3), 0.5), "PNG"),
    "a JPEG": encoded(DISC * np.uint8(255)),
    "once a JPEG": encoded(by_pillow(encoded(DISC * np.uint8(255)), "L"), "PNG"),
}


@pytest.mark.parametrize("data", WHITE_DISCS.values(), ids=WHITE_DISCS)
def test_black_and_white_are_two_classes_in_any_source(tmp_path, data):
    image, empty = encoded(drawn(32, 32)), encoded(np.zeros((32, 32), np.uint8), "PNG")
    items = [{"image": image, "m": data if number == 5 else empty} for number in range(100)]
    write(tmp_path / "set/images/0.jpg", image)
    write(tmp_path / "set/masks/0.png", data)
    external = jd.ExternalSource(items, fields={"segmentation": fields.Segmentation("m")})
    jd.pack(jd.load(tmp_path / "set"), tmp_path / "pack", progress=False)
    for example in jd.load(tmp_path / "set")[0], jd.load(tmp_path / "pack")[0], external[5]:
        np.testing.assert_array_equal(example["segmentation"], DISC)


def test_white_stays_ignored_beside_other_classes_or_on_request(tmp_path):
    for number, value in enumerate([255, 1]):
        write(tmp_path / f"images/{number}.jpg", encoded(drawn(32, 32)))
        write(tmp_path / f"masks/{number}.png", encoded(DISC * np.uint8(value), "PNG"))
        source = jd.load(tmp_path, **{"binary": False} if value == 255 else {})
        assert source[0]["segmentation"].max() == 255
    jd.pack(jd.subset(source, [0]), tmp_path / "pack", progress=False)
    assert jd.load(tmp_path / "pack")[0]["segmentation"].max() == 255


def test_vocs_image_sets_keep_validation_out_of_training(tmp_path):
    mask_folders(tmp_path, 4, "JPEGImages", "SegmentationClass")
    write(tmp_path / "JPEGImages/without a mask.jpg")
    write(tmp_path / "ImageSets/Segmentation/trainval.txt", "0\r\n1\r\n2\r\n3\r\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "1\n3\n")
    assert jd.load(tmp_path).names == ["0.jpg", "2.jpg"]
    assert jd.load(tmp_path, split="val").names == ["1.jpg", "3.jpg"]


def test_an_unlisted_colour_is_named(tmp_path):
    write(mask_folders(tmp_path, 1)[1] / "0.png", encoded(np.full((20, 30, 3), 9, np.uint8), "PNG"))
    with pytest.raises(jd.DataError, match=r"the colour \(9, 9, 9\)"):
        jd.load(tmp_path, colors=COLORS)[0]


@pytest.mark.parametrize("is_upright", [True, False], ids=["drawn upright", "drawn as stored"])
def test_exif_never_parts_an_image_from_its_mask(tmp_path, is_upright):
    stored, exif = drawn(32, 48), Image.Exif()
    exif[0x0112] = 6
    write(tmp_path / "images/a.jpg", encoded(stored, exif=exif, quality=98))
    mask = (np.rot90(stored, -1) if is_upright else stored)[..., 0].copy()
    write(tmp_path / "masks/a.png", encoded(mask, "PNG"))
    with pytest.raises(jd.DataError, match=f"pass exif={is_upright}"):
        jd.load(tmp_path, exif=not is_upright)[0]
    batch = jd.Loader(jd.load(tmp_path, exif=is_upright), [ops.RandomCrop(20)], batch_size=8)[0]
    assert np.abs(batch["segmentation"] - batch["image"][..., 0].astype(int)).mean() < 4


def test_parts_with_other_classes_are_not_joined(tmp_path):
    mask_folders(tmp_path)
    first, second = (jd.load(tmp_path, classes=names) for names in (["a", "b"], ["b", "a"]))
    assert jd.concat([first, first]).classes == ["a", "b"]
    with pytest.raises(ValueError, match="other classes for its masks or boxes"):
        jd.concat([first, second])


def test_white_is_no_class_where_several_are_named(tmp_path):
    write(tmp_path / "images/a.png", encoded(drawn(8, 8), "PNG"))
    write(tmp_path / "masks/a.png", encoded(255 * np.eye(8, dtype=np.uint8), "PNG"))
    assert jd.load(tmp_path, classes=["road", "car", "bus"])[0]["segmentation"].max() == 255
    assert jd.load(tmp_path, classes=["road", "car"])[0]["segmentation"].max() == 1
