"""Folders are classes only if that explains the whole tree, and ordinary trees never suffer."""

import itertools
import json
import re

import numpy as np
import pytest
from helpers import drawn, encoded, idx_bytes, noise, write
from scenes import blocks

import jaxdata as jd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
_seeds = itertools.count()


def content(name, number):
    """A photo, or what a mark after the name asks for."""
    name, _, mark = name.partition("|")
    kind, photo = "PNG" if name.endswith("png") else "JPEG", drawn(24, 32, next(_seeds))
    images = {
        "": photo,
        "grey": photo[..., 0],
        "scene": drawn(24, 32, number) // (1 + next(_seeds) % 3),
        "mask": blocks(24, 32, number, 8, 3),
        "white": blocks(24, 32, number, 8, 2) * 255,
        "deep": photo[..., 0].astype(np.uint16) * 99,
    }
    return encoded(images[mark], kind) if mark in images else mark.replace("#", str(number))


def laid_out(root, patterns):
    """Each # in a pattern stands for the numbers of six files."""
    for pattern, number in itertools.product(patterns, range(6)):
        write(root / pattern.partition("|")[0].replace("#", str(number)), content(pattern, number))
    return root


CATS = ["cat/#.jpg", "dog/#.jpg"]
ORDINARY = {
    "the same names": CATS,
    "a README and a cover": [*CATS, "README.txt|See cat/1.jpg", "LICENSE|", "cover.png"],
    "lists of classes": [
        *CATS,
        "classes.txt|cat\ndog",
        'labels.json|{"0": "cat", "1": "dog"}',
        "map.csv|0,cat\n1,dog",
    ],
    "a dataset's card": [*CATS, 'dataset-metadata.json|{"title": "Pets", "id": "a/pets"}'],
    "grey and colour": ["cat/#.jpg", "dog/#.png|grey"],
    "drawings": ["cat/#.png|white", "dog/#.png|mask"],
    "named after their classes": ["cat/cat_#.jpg", "dog/dog_#.jpg"],
    "masks on faces": ["with_mask/#.png", "without_mask/#.jpg"],
    "arrows": ["left/#.jpg", "right/#.jpg"],
    "GTSRB": [
        "00000/00000_0000#.jpg",
        "00001/00000_0000#.jpg",
        "00001/GT-00001.csv|Filename;Roi.X1",
    ],
    "augmented copies": ["cat/#.jpg", "cat/#_flipped.jpg", "dog/#.jpg"],
}


@pytest.mark.parametrize("patterns", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_trees_need_no_option(tmp_path, patterns):
    source = jd.load(laid_out(tmp_path, patterns))
    assert source.classes == sorted({p.partition("/")[0] for p in patterns if "#" in p})


WITH_MASKS = {
    "Cityscapes": [
        "leftImg8bit/train/ulm/ulm_00000#_leftImg8bit.png",
        "gtFine/train/ulm/ulm_00000#_gtFine_labelIds.png|mask",
        "gtFine/train/ulm/ulm_00000#_gtFine_instanceIds.png|deep",
    ],
    "Roboflow": ["train/p#_jpg.rf.3a.jpg", "train/p#_jpg.rf.3a_mask.png|mask"],
    "one stem": ["#.jpg", "#.png|mask"],
    "any folders": ["RGB/#.jpg", "Truth/#.png|mask"],
    "prefixes": ["x/img_#.jpg", "y/seg_#.png|mask"],
    "Carvana": ["train/a#_01.jpg", "test/b#_01.jpg", "train_masks/a#_01_mask.png|mask"],
    "BUSI": [
        f"{c}/{c} (#){end}" for c in ("benign", "normal") for end in (".png|grey", "_mask.png|mask")
    ],
    "Oxford Pets": ["images/Bengal_#.jpg", "annotations/trimaps/Bengal_#.png|mask"],
    "ADE20K": ["images/training/ADE_train_#.jpg", "annotations/training/ADE_train_#.png|mask"],
    "DAVIS": ["JPEGImages/480p/bear/0000#.jpg", "Annotations/480p/bear/0000#.png|mask"],
    "DeepGlobe": ["train/1#_sat.jpg", "train/1#_mask.png|mask"],
    "SegNet's CamVid": [
        "train/a#.png",
        "trainannot/a#.png|mask",
        "val/b#.png",
        "train.txt|/CamVid/train/a0.png /CamVid/trainannot/a0.png",
    ],
    "DRIVE": ["training/images/2#_training.png", "training/1st_manual/2#_manual1.png|mask"],
}


@pytest.mark.parametrize("patterns", WITH_MASKS.values(), ids=WITH_MASKS)
def test_masks_are_never_examples_and_the_call_in_the_message_pairs_them(tmp_path, patterns):
    with pytest.raises(jd.DataError) as caught:
        jd.load(laid_out(tmp_path, patterns))
    source = eval(re.search(r"jd\.SegmentationSource\(.*\)", str(caught.value))[0])
    assert len(source) == 6 * sum("|mask" in pattern for pattern in patterns)
    np.testing.assert_array_equal(source[4]["segmentation"], blocks(24, 32, 4, 8, 3))


UNEXPLAINED = {
    "depth maps": ["color/#.jpg", "range/#.png|deep"],
    "sensors": ["rgb/#.jpg", "nir/#.jpg"],
    "inputs and targets": ["low/#.png|scene", "high/#.png|scene"],
    "KITTI": ["training/image_2/00000#.png", "training/label_2/00000#.txt|Car 0.00 0 -1.5 5 1 6 2"],
    "LabelMe": [
        "cat/a#.jpg",
        'cat/a#.json|{"shapes": []}',
        "dog/b#.jpg",
        'dog/b#.json|{"shapes": []}',
    ],
    "VIA": ["train/a#.jpg", 'train/via_region_data.json|{"a1.jpg": {"regions": {}}}'],
    "Flowers": ["jpg/image_0000#.jpg", "imagelabels.mat|"],
    "CVAT's XML": [
        "images/f#.jpg",
        'annotations.xml|<annotations><image name="f1.jpg"/><image name="f2.jpg"/>',
    ],
    "a table of boxes": [
        "train/a#.jpg",
        "train/_annotations.csv|filename,class,xmin,xmax\na1.jpg,x,1,2\na2.jpg,y,1,2",
    ],
    "WIDER FACE": [
        "WIDER_train/images/0--Parade/p#.jpg",
        "WIDER_train/images/1--Riot/r#.jpg",
        "WIDER_val/images/0--Parade/v#.jpg",
        "split/bbx_gt.txt|0--Parade/p1.jpg\n0--Parade/p2.jpg\n1--Riot/r1.jpg\n1--Riot/r2.jpg\n1--Riot/r3.jpg",
    ],
    "NYU depth": ["bedroom/#.jpg", "bedroom/#.png|grey", "kitchen/#.jpg", "kitchen/#.png|grey"],
    "CelebA": [
        "img_align_celeba/#.jpg",
        "list_eval_partition.txt|" + "".join(f"{n}.jpg {n % 3}\n" for n in range(6)),
    ],
    "MOT": ["img1/#.jpg", "gt/gt.txt|1,1,9,4,20,30,1,1,1\n2,1,9,4,20,30,1,1,1"],
    "Stanford Dogs": [
        "Images/pug/#.jpg",
        "Images/chow/#.jpg",
        "train_list.mat|x",
        "test_list.mat|x",
    ],
    "Stanford Cars": ["cars_train/0#.jpg", "cars_test/1#.jpg", "cars_train_annos.mat|x"],
    "a devkit": ["cars_train/0#.jpg", "cars_test/1#.jpg", "devkit/cars_train_annos.mat|x"],
    "a failed export": ["train/#.jpg", "train/_annotations.coco.json| "],
    "OTB": ["Car/img/#.jpg", "Dog/img/#.jpg", "Car/groundtruth_rect.txt|10,4,20,30\n11,4,20,30"],
    "RESIDE": ["ITS_clear/1#.png|scene", "ITS_haze/1#_01_0.83.png|scene"],
    "Rain100": ["norain-1#.png|scene", "rainy/rain-1#.png|scene"],
    "SIDD": [f"scene{s}/{kind}_SRGB_01#.png|scene" for s in "AB" for kind in ("GT", "NOISY")],
    "Online Products": [*CATS, "Ebay_train.txt|1 1 cat/0.jpg", "Ebay_test.txt|2 1 cat/1.jpg"],
    "parts": ["part_1/a#.jpg", "part_2/b#.jpg"],
    "loose images": ["a#.jpg", "b#.jpg", *CATS],
}


@pytest.mark.parametrize("patterns", UNEXPLAINED.values(), ids=UNEXPLAINED)
def test_no_classes_are_made_up_and_no_annotations_are_passed_over(tmp_path, patterns):
    with pytest.raises(jd.DataError, match=r'format="folder"|classes=|label_column='):
        jd.load(laid_out(tmp_path, patterns))
    assert jd.load(tmp_path, labeled=False).labels is None


@pytest.mark.parametrize("folders", [["train"], ["train", "val"]], ids=" and ".join)
def test_the_advice_for_boxes_in_a_list_never_makes_classes_of_the_scenes(tmp_path, folders):
    scenes = "0--Parade", "1--Riot"
    laid_out(tmp_path, [f"WIDER_{f}/images/{scene}/{f}#.jpg" for f in folders for scene in scenes])
    for split in "train", "val":
        rows = (f"{scene}/{split}{n}.jpg\n1\n4 4 9 9 0 0 \n" for scene in scenes for n in range(6))
        write(tmp_path / f"wider_face_split/wider_face_{split}_bbx_gt.txt", "".join(rows))
    with pytest.raises(jd.DataError, match=r"train_bbx_gt.txt has boxes.*no classes.*to COCO"):
        jd.load(tmp_path)
    assert len(jd.load(tmp_path, labeled=False)) == 12
    assert jd.load(tmp_path / "WIDER_train/images", format="folder").classes == list(scenes)


@pytest.mark.parametrize(
    "patterns", [["00000/00000#.png", "00001/00001#.png"], ["photos/#.jpg"]], ids=["shards", "one"]
)
def test_folders_that_only_hold_the_images_give_no_labels(tmp_path, patterns):
    source = jd.load(laid_out(tmp_path, patterns))
    assert source.labels is None and len(source) == 6 * len(patterns)
    assert len(jd.load(tmp_path, labeled=True).classes) == len(patterns)


def test_the_call_for_masks_is_of_the_training_split_alone(tmp_path):
    laid_out(tmp_path, [f"images/{s}2017/{s}#.jpg" for s in ("train", "test", "val")])
    laid_out(tmp_path, [f"annotations/{s}2017/{s}#.png|mask" for s in ("train", "test", "val")])
    with pytest.raises(jd.DataError, match="likewise for its other folders") as caught:
        jd.load(tmp_path, split="val")
    source = eval(re.search(r"jd\.SegmentationSource\(.*\)", str(caught.value))[0])
    assert list(source.names) == [f"train{number}.jpg" for number in range(6)]


SPLIT_BY_LISTS = {
    "Food-101": [
        *(f"images/{name}" for name in CATS),
        "meta/train.txt|cat/0\ndog/1",
        "meta/test.txt|cat/2",
    ],
    "FGVC Aircraft": [
        "data/images/a#.jpg",
        "data/images_train.txt|a0\na1",
        "data/images_variant_train.txt|a0 cat\na1 dog",
        "data/images_variant_val.txt|a2 cat",
    ],
}


@pytest.mark.parametrize("patterns", SPLIT_BY_LISTS.values(), ids=SPLIT_BY_LISTS)
def test_lists_that_split_a_tree_are_named_with_the_call_that_reads_trainings(tmp_path, patterns):
    with pytest.raises(jd.DataError, match="split its images") as caught:
        jd.load(laid_out(tmp_path, patterns))
    source = eval(re.search(r"jd\.load\(.*\)", str(caught.value))[0])
    assert source.classes == ["cat", "dog"] and source.labels.tolist() == [0, 1]


def test_folders_that_differ_only_in_a_splits_name_are_splits_whatever_lies_beside(tmp_path):
    laid_out(tmp_path, ["image_train/a#.jpg", "image_test/b#.jpg", "image_query/c#.jpg"])
    assert [jd.load(tmp_path, split=s).names[0] for s in ("train", "test")] == ["a0.jpg", "b0.jpg"]


def test_a_file_beside_each_image_is_named_with_the_option_that_reads_it(tmp_path):
    laid_out(tmp_path, [*CATS, "cat/#.txt|cat #", "dog/#.txt|dog #"])
    with pytest.raises(jd.DataError, match=re.escape("pass fields=['txt']")):
        jd.load(tmp_path)
    assert jd.load(tmp_path, fields=["txt"])[7]["txt"] == "dog 1"
    assert jd.load(tmp_path, format="folder").classes == ["cat", "dog"]


def test_a_stray_text_in_a_column_of_numbers_is_named(tmp_path):
    rows = ({"file_name": f"{n}.jpg", "score": n or "n/a"} for n in range(6))
    write(laid_out(tmp_path, ["#.jpg"]) / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(jd.DataError, match="line 1"):
        jd.load(tmp_path, fields=["score"])


def test_emnists_files_are_upright_and_count_from_0(tmp_path):
    images = noise(2, 4, 4)
    write(tmp_path / "emnist-letters-train-images-idx3-ubyte", idx_bytes(images))
    write(tmp_path / "emnist-letters-train-labels-idx1-ubyte", idx_bytes(np.uint8([1, 26])))
    source, stored = jd.load(tmp_path), jd.load(tmp_path, emnist=False)
    np.testing.assert_array_equal(source[0]["image"][..., 0], images[0].T)
    assert source.labels.tolist() == [0, 25] and stored.labels.tolist() == [1, 26]


def test_the_published_samples(real_data):
    published = real_data / "published"
    for name in "cityscapes", "roboflow-masks", "mask-same-stem-in-one-folder":
        with pytest.raises(jd.DataError) as caught:
            jd.load(published / name)
        source = eval(re.search(r"jd\.SegmentationSource\(.*\)", str(caught.value))[0])
        assert np.unique(source[0]["segmentation"]).tolist() in ([0, 1], [7, 26])
    assert np.unique(jd.load(published / "mask-soft-edges")[0]["segmentation"]).tolist() == [0, 1]
    assert [len(jd.load(published / "voc-image-sets", split=s)) for s in ("train", "val")] == [3, 2]
    above = jd.load(published / "imagefolder-metadata-above-splits", split="test", fields=["text"])
    assert above[0]["text"] == "ramp 2"
    for name in "img2dataset-files", "mask-palette-differs-by-file":
        with pytest.raises(jd.DataError, match=r"fields=|colors="):
            jd.load(published / name)
    assert jd.load(published / "img2dataset-files", fields=["txt", "json"]).labels is None
    assert jd.load(published / "tar-dots-in-names").labels is not None
    assert jd.load(published / "tfrecord-raw-pixels")[0]["image"].shape == (12, 16, 3)


def advised_calls(root):
    with pytest.raises(jd.DataError) as caught:
        jd.load(root)
    calls = re.findall(r"jd\.\w+\('.*?\)", message := str(caught.value))
    return message, [eval(call) for call in calls]


def test_the_advice_for_videos_pairs_each_frame_with_its_own_mask(tmp_path):
    videos = "bear", "camel", "dog", "elk", "fox", "goat"
    patterns = [f"JPEGImages/{v}/0#.jpg" for v in videos]
    patterns += [f"Annotations/{v}/0#.png|mask" for v in videos]
    laid_out(tmp_path, [*patterns, "ImageSets/train.txt|bear", "ImageSets/val.txt|camel"])
    message, (source,) = advised_calls(tmp_path)
    assert len(source) == 36 and "segmentation" in source[0] and "ImageSets/val.txt" in message


def test_either_of_two_folders_of_masks_may_have_the_classes(tmp_path):
    laid_out(tmp_path, ["images/#.jpg", "mask/#.png|white", "1st_manual/#.png|mask"])
    _, (view, classes) = advised_calls(tmp_path)
    assert (view[1]["segmentation"].max(), classes[1]["segmentation"].max()) == (1, 2)
    assert len(jd.load(tmp_path, format="segmentation")) == 6


def test_the_advice_names_an_images_other_masks(tmp_path):
    laid_out(tmp_path, ["photos/p#.jpg", "lesion/p#_lesion.png|white", "roi/p#_label.png|white"])
    assert re.search(r"also has \[.*_l(esion|abel)\.png", advised_calls(tmp_path)[0])


def test_the_advice_for_lists_with_dots_keeps_to_training(tmp_path):
    rows = {"train": "./1/0.jpg 4\n./2/0.jpg 5", "test": "./1/1.jpg 4"}
    lists = [f"annotation_{split}.txt|{text}" for split, text in rows.items()]
    _, (source,) = advised_calls(laid_out(tmp_path, ["1/#.jpg", "2/#.jpg", *lists]))
    assert source.labels.tolist() == [4, 5]
