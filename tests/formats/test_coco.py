import json
import re

import numpy as np
import pytest
from helpers import digest, drawn, encoded, write
from PIL import Image
from pycocotools import mask as mask_tools
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import coco_file

import jaxdata as jd
from jaxdata import ops
from jaxdata.cli import main

RECIPES = {
    "resize and pad": [ops.ResizeToFit(200), ops.PadToSize(200)],
    "flips, a turn and centred padding": [
        ops.RandomFlip(),
        ops.Resize((120, 160)),
        ops.RandomQuarterTurn(),
        ops.PadToSize(190, center=True),
    ],
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_boxes_that_are_mapped_back_score_an_ap_of_1(real_data, recipe):
    file = real_data / "coco-sample/annotations/instances_train2017.json"
    source = jd.CocoSource(file, real_data / "coco-sample/train2017")
    results = []
    for batch in jd.Loader(source, recipe, batch_size=24, geometry=True, shuffle=True):
        results += source.results(batch, batch["boxes"], batch["box_labels"], np.ones((24, 100)))
    truth = COCO(file)
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1.0)
    assert len(results) == len(truth.getAnnIds(iscrowd=False))


def test_boxes_are_in_the_files_order_without_crowds(tmp_path):
    source = jd.load(coco_file(tmp_path), max_boxes=3)
    assert source.classes == ["car", "toothbrush"] and source.names == ["a.jpg", "b.jpg", "c.jpg"]
    batch = jd.Loader(source, batch_size=8)[0]
    assert sorted(batch) == ["box_labels", "boxes", "image", "index", "mask"]
    assert batch["box_labels"][:3].tolist() == [[-1, -1, -1], [1, 0, -1], [0, -1, -1]]
    assert batch["boxes"][1].tolist() == [[1, 2, 11, 10], [20.5, 10, 25.5, 15], [0, 0, 0, 0]]


def test_results_of_a_packed_part_name_the_files_own_ids(tmp_path):
    source = jd.load(coco_file(tmp_path / "data"), evaluation=True, max_boxes=2)
    jd.pack(jd.subset(source, [2]), tmp_path / "pack", max_side=15)
    batch = jd.Loader(jd.load(tmp_path / "pack"), batch_size=8)[0]
    assert source.results(batch, batch["boxes"], batch["box_labels"], np.full((8, 2), 0.5)) == [
        {"image_id": 7, "category_id": 3, "bbox": [0, 0, 4, 4], "score": 0.5}
    ]


def test_results_refuse_a_batch_of_several_sources(tmp_path):
    source = jd.load(coco_file(tmp_path), evaluation=True)
    batch = jd.Loader(jd.concat([source, source]), batch_size=8)[0]
    with pytest.raises(ValueError, match="this source alone"):
        source.results(batch, batch["boxes"], batch["box_labels"], batch["box_labels"])


def test_two_folders_that_could_hold_the_images_are_named(tmp_path):
    for name in "abc":
        write(tmp_path / f"images/{name}.jpg")
    with pytest.raises(jd.DataError, match="Pass one as root="):
        jd.load(coco_file(tmp_path))


def test_more_boxes_than_there_is_room_for_are_named(tmp_path):
    with pytest.raises(jd.DataError, match=r"b\.jpg: it has 2 boxes.*Pass max_boxes=2"):
        jd.load(coco_file(tmp_path), max_boxes=1)


def one_box(**changes):
    return {
        "annotations": [{"id": 4, "image_id": 5, "category_id": 3, "bbox": [0, 0, 1, 1]} | changes]
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (one_box(category_id=1), "unlisted category_id"),
        (one_box(bbox=[]), r"annotation 4 has the bbox \[\]"),
        (one_box(bbox=[5, 5, -2, 1]), "is no box"),
        ({}, "no such file"),
    ],
    ids=["unlisted category", "empty box", "negative width", "absent image"],
)
def test_one_bad_annotation_is_its_examples_error(tmp_path, changes, message):
    file = coco_file(tmp_path, **changes)
    if not changes:
        (tmp_path / "train/b.jpg").unlink()
    with pytest.raises(jd.DataError, match=rf"b\.jpg: .*{message}"):
        jd.load(file)[1]
    with pytest.warns(UserWarning, match="skipped"):
        batch = jd.Loader(jd.load(file), batch_size=8, on_error="skip")[0]
    assert batch["mask"][:3].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (one_box(image_id=6), "an image_id that it does not list"),
        ({"images": [{"id": 1, "file_name": "a.jpg"}] * 2, "annotations": []}, "listed twice"),
        ({"images": [{"id": 1, "file_name": "z.jpg"}], "annotations": []}, "no 'z.jpg' in .*root="),
        ({"images": 3}, "not COCO's boxes"),
    ],
    ids=["unlisted images", "repeated ids", "missing files", "not a list"],
)
def test_a_wrong_file_is_refused(tmp_path, changes, message):
    with pytest.raises(jd.DataError, match=message):
        jd.load(coco_file(tmp_path, **changes))


def test_masks_keypoints_and_captions_equal_pycocotools(real_data, tmp_path):
    root = real_data / "coco-sample"
    truth = COCO(root / "annotations/person_keypoints_train2017.json")
    source = jd.load(root, fields=["keypoints", "box_masks"], max_boxes=16)
    jd.pack(source, tmp_path, progress=False)
    for image, example, packed in zip(truth.imgs, source, jd.load(tmp_path), strict=True):
        own = truth.loadAnns(truth.getAnnIds(image, iscrowd=False))
        for row, one in enumerate(own):
            np.testing.assert_array_equal(example["box_masks"][row], truth.annToMask(one))
            assert example["keypoints"][row].ravel().tolist() == one["keypoints"]
        assert not example["box_masks"][len(own) :].any() and digest(packed) == digest(example)
    assert source.fields["keypoints"].flip_pairs == [[n, n + 1] for n in range(1, 17, 2)]
    captions = json.loads((root / "annotations/captions_train2017.json").read_text())["annotations"]
    expected = [one["caption"] for one in captions if one["image_id"] == captions[0]["image_id"]]
    assert expected in jd.load(root, fields=["captions"]).column("captions").tolist()


def test_masks_and_points_stay_in_the_rows_of_their_boxes(tmp_path):
    def square(number, x):
        runs = mask_tools.encode(
            np.asfortranarray(np.pad(np.ones((6, 6), "u1"), [(4, 10), (x, 24 - x)]))
        )
        kinds = [[[x, 4, x + 6, 4, x + 6, 10, x, 10]], {**runs, "counts": runs["counts"].decode()}]
        more = {"segmentation": kinds[number % 2], "keypoints": [x + 1.5, 5.5, 2, x + 4.5, 5.5, 1]}
        return {"id": number, "image_id": 9, "category_id": 3, "bbox": [x, 4, 6, 6], **more}

    category = {"id": 3, "name": "face", "keypoints": ["left_eye", "right_eye"]}
    file = coco_file(
        tmp_path, categories=[category], annotations=[*map(square, range(3), (0, 11, 17))]
    )
    source = jd.load(file, fields=["keypoints", "box_masks"], max_boxes=4)
    loader = jd.Loader(source, [ops.CenterCrop((20, 16)), ops.RandomFlip(1)], batch_size=8)
    boxes, masks, points = (
        np.asarray(loader[0][k][0]) for k in ("boxes", "box_masks", "keypoints")
    )
    assert boxes[:3].tolist() == [[6, 4, 12, 10], [0, 4, 6, 10], [0] * 4]
    for (x0, y0, x1, y1), mask in zip(boxes.astype(int), masks, strict=True):
        assert mask[y0:y1, x0:x1].all() and mask.sum() == (x1 - x0) * (y1 - y0)
    assert points[0].tolist() == [[7.5, 5.5, 1], [10.5, 5.5, 2]] and not points[2:].any()
    plain = {key: value for key, value in loader[0].items() if key != "keypoints"}
    bare = {key: value for key, value in plain.items() if key != "box_masks"}
    assert len({jd.show(batch).tobytes() for batch in (loader[0], plain, bare)}) == 3
    assert jd.show(loader[0], loader).tobytes() != jd.show(loader[0]).tobytes()  # by its classes


def test_a_subset_keeps_results_and_info_counts_what_is_left_out(tmp_path, capsys):
    part = jd.subset(jd.load(coco_file(tmp_path), evaluation=True, max_boxes=2), [2])
    batch = jd.Loader(part, batch_size=8)[0]
    assert (
        part.results(batch, batch["boxes"], batch["box_labels"], np.ones((8, 2)))[0]["image_id"]
        == 7
    )
    assert main(["info", str(tmp_path)]) == 0
    assert re.search(r"format +coco\s+left out +1 crowds", capsys.readouterr().out)


def test_a_file_without_annotations_has_no_boxes(tmp_path):
    content = json.loads((file := coco_file(tmp_path)).read_text())
    del content["annotations"]
    assert not jd.load(write(file, json.dumps(content)))[1]["boxes"].any()


def test_an_image_that_exif_turns_away_from_its_boxes_is_named(tmp_path):
    file, exif = coco_file(tmp_path), Image.Exif()
    exif[0x0112] = 6
    write(tmp_path / "train/b.jpg", encoded(drawn(20, 30), exif=exif))
    recipe = [ops.Resize((20, 30))]
    with pytest.raises(jd.DataError, match=r"b\.jpg: it is 20x30, .* for 30x20.*pass exif=False"):
        jd.Loader(jd.load(file), recipe, batch_size=8)[0]
    batch = jd.Loader(jd.load(file, exif=False), recipe, batch_size=8)[0]
    assert batch["boxes"][1, 0].tolist() == [1, 2, 11, 10]


def family_of(whole):
    part = jd.subset(jd.subset(whole, [1, 2]), [1])
    return [whole, part, *jd.split(whole, 1), jd.with_fields(part, weight=[2.0])]


@pytest.mark.parametrize(("evaluation", "geometry"), [(True, False), (False, True), (True, True)])
def test_any_view_gives_the_right_ids_for_the_batch_of_any_other(tmp_path, evaluation, geometry):
    family = family_of(jd.load(coco_file(tmp_path), max_boxes=2, evaluation=evaluation))
    recipe = [ops.Resize(40), ops.RandomFlip(1)]
    for source in family:
        batch = jd.Loader(source, recipe, batch_size=8, geometry=geometry)[0]
        boxes = {"b.jpg": [(5, [1, 2, 10, 8]), (5, [20.5, 10, 5, 5])], "c.jpg": [(7, [0, 0, 4, 4])]}
        expected = [one for name in source.names for one in boxes.get(name, [])]
        for other in family:
            found = other.results(batch, batch["boxes"], batch["box_labels"], np.ones((8, 2)))
            assert [(one["image_id"], one["bbox"]) for one in found] == expected


def test_results_refuse_a_batch_that_does_not_number_its_images(tmp_path):
    whole = jd.load(coco_file(tmp_path / "data"), max_boxes=2)
    jd.pack(jd.subset(whole, [2]), tmp_path / "pack", progress=False)
    batch = jd.Loader(jd.load(tmp_path / "pack"), batch_size=8, geometry=True)[0]
    with pytest.raises(ValueError, match="evaluation=True"):
        whole.results(batch, batch["boxes"], batch["box_labels"], np.ones((8, 2)))


def test_results_refuse_a_batch_of_another_file(tmp_path):
    source = jd.load(file := coco_file(tmp_path), max_boxes=2)
    content = json.loads(file.read_text())
    content["images"].reverse()
    other = jd.load(write(file.with_name(f"other_{file.name}"), json.dumps(content)), max_boxes=2)
    batch = jd.Loader(jd.subset(other, [0]), batch_size=8, geometry=True)[0]
    predictions = batch["boxes"], np.zeros((8, 2), int), np.ones((8, 2))
    assert other.results(batch, *predictions)[0]["image_id"] == content["images"][0]["id"]
    with pytest.raises(ValueError, match="another COCO file"):
        source.results(batch, *predictions)
