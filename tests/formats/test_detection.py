"""The same boxes in the layouts of COCO, YOLO and VOC."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
from helpers import FIXTURES, drawn, encoded, write

import jaxdata as jd
from jaxdata import fields

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

IMAGE = encoded(drawn(40, 80))
CLASSES = ["cup", "no", "pen"]
OBJECTS = {
    "train": {
        "a": [("pen", [40, 20, 72, 36]), ("cup", [8, 4, 24, 20])],
        "b": [],
        "c": [("no", [48, 24, 80, 40])],
    },
    "val": {"d": [("pen", [16, 8, 32, 16])]},
}


def objects_of(source):
    found = {}
    for name, example in zip(source.names, source, strict=True):
        pairs = zip(example["box_labels"].tolist(), example["boxes"].round(1).tolist(), strict=True)
        found[name.rpartition("/")[2][:-4]] = [
            (source.classes[n], box) for n, box in pairs if n >= 0
        ]
    return found


def coco(root, images, file, name="{}.jpg", box=lambda x, y, x1, y1: [x, y, x1 - x, y1 - y]):
    for split, own in OBJECTS.items():
        order = CLASSES if split == "train" else ["pen", "unused"]
        annotations = [
            {"image_id": number, "category_id": str(order.index(kind)), "bbox": box(*corners)}
            for number, objects in enumerate(own.values())
            for kind, corners in objects
        ]
        content = {
            "images": [{"id": n, "file_name": name.format(stem)} for n, stem in enumerate(own)],
            "annotations": annotations,
            "categories": [{"id": number, "name": kind} for number, kind in enumerate(order)],
        }
        write(root / file.format(split), json.dumps(content))
        for stem in own:
            write(root / images.format(split) / f"{stem}.jpg", IMAGE)


def yolo(root, images, labels, notes, scale=(80, 40) * 2):
    for split, own in OBJECTS.items():
        for stem, objects in own.items():
            write(root / images.format(split) / f"{stem}.jpg", IMAGE)
            lines = []
            for kind, (x, y, x1, y1) in objects:
                box = np.divide([(x + x1) / 2, (y + y1) / 2, x1 - x, y1 - y], scale)
                lines.append(" ".join(map(str, [CLASSES.index(kind), *box])))
            if lines:
                write(root / labels.format(split) / f"{stem}.txt", "\r\n".join([*lines, ""]))
    for name, text in notes.items():
        write(root / name, text)


def voc(root, images, annotations, notes=()):
    for split, own in OBJECTS.items():
        for stem, objects in own.items():
            box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
            part = f"<part><name>lid</name>{box.format(1, 1, 2, 2)}</part>"
            rows = (
                f"<object>{part}<name> {k} </name>{box.format(*c)}</object>" for k, c in objects
            )
            text = f"<annotation><size><width>80</width><height>40</height></size>{''.join(rows)}"
            write(root / annotations.format(split) / f"{stem}.xml", f"{text}</annotation>")
            write(root / images.format(split) / f"{stem}.jpg", IMAGE)
    for name, text in dict(notes).items():
        write(root / name, text)


NAMES = "names: [cup, no, pen]\n"
LISTED = {"classes.txt": "cup\nno\npen\n"}
IMAGE_SETS = {"ImageSets/Main/trainval.txt": "a\nb\nc\nd\n", "ImageSets/Main/val.txt": "d\n"}
LAYOUTS = {
    "COCO's own": lambda at: coco(at, "{}2017", "annotations/instances_{}2017.json"),
    "COCO under images": lambda at: coco(at, "images/{}", "annotations/instances_{}.json"),
    "COCO from Roboflow": lambda at: coco(at, "{}", "{}/_annotations.coco.json"),
    "COCO from FiftyOne": lambda at: coco(at, "{}/data", "{}/labels.json"),
    "COCO with one folder": lambda at: coco(at, "images", "{}.json"),
    "COCO from another machine": lambda at: coco(at, "{}", "{}.json", "C:\\Users\\me\\{}.jpg"),
    "YOLO from Ultralytics": lambda at: yolo(
        at,
        "images/{}",
        "labels/{}",
        {"pets.yaml": f"path: ../data/pets\ntrain: images/train\nval: images/val\ntest:\n{NAMES}"},
    ),
    "YOLO from Roboflow": lambda at: yolo(
        at,
        "{}/images",
        "{}/labels",
        {"data.yaml": f"train: ../train/images\nval: ../val/images\ntest: ../test\nnc: 3\n{NAMES}"},
    ),
    "YOLO with numbered names": lambda at: yolo(
        at,
        "{}",
        "{}",
        {"data.yaml": "train: /content/x/train\nval: [val]\nnames:\n  2: pen\n  0: cup\n  1: no\n"},
    ),
    "YOLO without YAML": lambda at: yolo(at, "images/{}", "labels/{}", LISTED),
    "YOLO beside the images": lambda at: yolo(at, "{}", "{}", LISTED),
    "Darknet": lambda at: yolo(
        at,
        "obj",
        "obj",
        {
            "obj.names": "cup\nno\npen\n",
            "train.txt": "data/obj/a.jpg\ndata/obj/b.jpg\ndata/obj/c.jpg\n",
            "valid.txt": "data/obj/d.jpg\n",
        },
    ),
    "VOC's own": lambda at: voc(at / "VOCdevkit/VOC2007", "JPEGImages", "Annotations", IMAGE_SETS),
    "VOC beside the images": lambda at: voc(at, "{}", "{}"),
    "VOC in splits": lambda at: voc(at, "{}/images", "{}/annotations"),
    "VOC above splits": lambda at: voc(at, "images/{}", "annotations/{}"),
}


@pytest.mark.parametrize("is_zipped", [False, True], ids=["a folder", "a zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_splits_and_boxes_with_trainings_numbers(tmp_path, layout, is_zipped):
    LAYOUTS[layout](path := tmp_path / "pets")
    write(path / "README.txt", "Pets, such as a.jpg")
    path = shutil.make_archive(path, "zip", tmp_path, "pets") if is_zipped else path
    for split, expected in OBJECTS.items():
        source = jd.load(path, split=split)
        assert objects_of(source) == expected and source.classes == CLASSES
        assert objects_of(jd.load(path, split=split, format=source.format)) == expected
        assert jd.load(path, split=split, classes=CLASSES[::-1])[0]["box_labels"][0] == 0


def test_a_validation_file_alone_gets_trainings_numbers(tmp_path):
    LAYOUTS["COCO's own"](tmp_path)
    file = tmp_path / "annotations/instances_val2017.json"
    assert jd.load(file).classes == CLASSES and jd.CocoSource(file).classes == ["pen", "unused"]
    batch = jd.Loader(source := jd.load(file, evaluation=True, max_boxes=2), batch_size=8)[0]
    (result,) = source.results(batch, batch["boxes"], np.tile([2, 0], (8, 1)), np.ones((8, 2)))
    assert result["category_id"] == 0


@pytest.mark.parametrize(
    "make",
    [
        LAYOUTS["COCO from Roboflow"],
        LAYOUTS["COCO from FiftyOne"],
        lambda at: coco(at, "{}/images", "{}/annotations/instances.json"),
        LAYOUTS["VOC beside the images"],
        LAYOUTS["VOC in splits"],
    ],
    ids=["Roboflow", "FiftyOne", "two deep", "VOC", "VOC in splits"],
)
def test_a_validation_folder_alone_gets_trainings_numbers(tmp_path, make):
    make(tmp_path)
    source = jd.load(tmp_path / "val")
    assert source.classes == CLASSES and objects_of(source) == OBJECTS["val"]
    zipped = shutil.make_archive(tmp_path / "val", "zip", tmp_path / "val")
    assert objects_of(jd.load(zipped)) == OBJECTS["val"]
    shutil.rmtree(tmp_path / "train")
    write(tmp_path / "train/a.jpg", IMAGE)
    assert jd.load(tmp_path / "val").classes[0] == "pen"


def advice(error):
    return eval(f"dict({re.search(r'fit with (.*)', str(error))[1]})")


@pytest.mark.parametrize(
    "make",
    [
        lambda at: coco(at, "{}", "{}.json", box=lambda *corners: corners),
        lambda at: coco(
            at, "{}", "{}.json", box=lambda x, y, r, b: [x / 80, y / 40, (r - x) / 80, (b - y) / 40]
        ),
        lambda at: yolo(at, "{}", "{}", {"data.yaml": f"train: train\n{NAMES}"}, scale=1),
    ],
    ids=["corners for sizes", "shares for pixels", "pixels for shares"],
)
def test_boxes_that_do_not_fit_their_images_name_an_option_that_works(tmp_path, make):
    make(tmp_path)
    with pytest.raises(jd.DataError, match="most of its boxes") as caught:
        jd.load(tmp_path)
    assert objects_of(jd.load(tmp_path, **advice(caught.value))) == OBJECTS["train"]


def test_boxes_in_metadata_are_checked_too_and_may_be_labelled_by_name(tmp_path):
    lines = []
    for split, own in OBJECTS.items():
        for stem, objects in own.items():
            write(tmp_path / f"{split}/{stem}.jpg", IMAGE)
            row = {"kind": [kind for kind, _ in objects], "box": [box for _, box in objects]}
            lines.append(json.dumps({"file_name": f"{split}/{stem}.jpg", **row}))
    write(tmp_path / "metadata.jsonl", "\n".join(lines))
    with pytest.raises(jd.DataError, match="They fit with format='xyxy'"):
        jd.load(
            tmp_path, fields={"boxes": fields.Boxes("box", format="xywh"), "box_labels": "kind"}
        )
    for split, expected in OBJECTS.items():
        source = jd.load(
            tmp_path, split=split, fields={"boxes": fields.Boxes("box"), "box_labels": "kind"}
        )
        assert objects_of(source) == expected and source.classes == CLASSES


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("layout", "name", "text", "cause"),
    [
        ("YOLO beside the images", "b.txt", "0 0.5 0.5 0.1", "line 1 has 4 numbers"),
        ("YOLO beside the images", "b.txt", "\n3 0.5 0.5 0.1 0.1", "line 2 has the class 3"),
        ("YOLO beside the images", "b.txt", "0 0.5 0.5 -0.1 0.1", "is no box"),
        ("VOC beside the images", "b.xml", "<annotation><object>", "no VOC annotation"),
        (
            "VOC beside the images",
            "b.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "a">{BOMB}]><annotation>&e9;</annotation>',
            "Entities",
        ),
        ("VOC beside the images", "b.xml", None, "no XML file"),
        ("VOC beside the images", "b.jpg", None, "no such file"),
        ("VOC beside the images", "b.jpg", encoded(drawn(80, 40)), "pass exif=False"),
    ],
    ids=["a short line", "no class", "no box", "cut", "entities", "no file", "no image", "turned"],
)
def test_one_bad_file_is_its_examples_error(tmp_path, layout, name, text, cause):
    LAYOUTS[layout](tmp_path)
    write(tmp_path / "train" / name, text) if text else (tmp_path / "train" / name).unlink()
    with pytest.raises(jd.DataError, match=cause):
        (source := jd.load(tmp_path))[1]
    assert objects_of(jd.subset(source, [0, 2])) == {k: OBJECTS["train"][k] for k in "ac"}


def test_yolos_polygons_and_keypoints(tmp_path):
    write(tmp_path / "images/a.jpg", IMAGE)
    write(tmp_path / "labels/a.txt", "0 0.1 0.2 0.5 0.1 0.3 0.6")
    assert objects_of(jd.load(tmp_path)) == {"a": [("0", [8, 4, 40, 24])]}
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 0.5 0.5 0.25 0.5 2 0 0 0")
    write(tmp_path / "data.yaml", "train: images\nnames: [a]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]")
    source = jd.YoloSource(tmp_path / "data.yaml", fields=["keypoints"])
    batch = jd.Loader(source, [jd.ops.RandomFlip(1)], batch_size=8)[0]
    assert batch["keypoints"][0, 0].tolist() == [[0, 0, 0], [60, 20, 2]]


def test_a_tree_in_two_formats_leaves_the_choice(tmp_path):
    voc(tmp_path, "{}", "{}")
    coco(tmp_path, "{}", "{}.json")
    with pytest.raises(jd.DataError, match='format="coco" or format="voc"'):
        jd.load(tmp_path)
    assert objects_of(jd.load(tmp_path, format="voc")) == OBJECTS["train"]
    assert not jd.load(tmp_path, format="folder").fields


def test_datumaros_exports_of_coco_give_its_boxes(real_data, tmp_path):
    def sorted_rows(example):  # Datumaro writes the objects in an order of its own
        rows = np.column_stack([example["box_labels"], example["boxes"]])
        return rows[np.argsort(rows @ [1e5, 1, 3, 7, 13])]

    with tarfile.open(FIXTURES / "coco-exports.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for folder in "yolo/obj_train_data", "voc_detection/JPEGImages":
        shutil.copytree(real_data / "coco-sample/train2017", tmp_path / folder, dirs_exist_ok=True)
    expected = jd.load(real_data / "coco-sample")
    by_name = dict(zip(expected.names, expected, strict=True))
    for source in jd.load(tmp_path / "yolo"), jd.load(tmp_path / "voc_detection"):
        assert len(source) == len(expected) and source.classes == expected.classes
        for name, example in zip(source.names, source, strict=True):
            own = by_name[name.rpartition("/")[2]]
            np.testing.assert_allclose(sorted_rows(example), sorted_rows(own), atol=0.01)


def test_the_published_samples(real_data):
    def opened(name, **options):
        return jd.load(real_data / "published" / name, **options)

    box = [10, 6, 40, 26]
    for name in "roboflow-coco", "cvat-coco", "coco-category-id-as-text":
        assert objects_of(opened(name)) == {"a": [("cup", box)], "b": [("pen", box)]}
    assert opened("coco-lvis-v1", split="val").names == ["train2017/1.jpg", "val2017/2.jpg"]
    assert opened("coco-ids-differ-between-splits", split="val")[0]["box_labels"][0] == 2
    for name in "coco-corners-for-sizes", "coco-boxes-as-shares":
        with pytest.raises(jd.DataError) as caught:
            opened(name)
        assert objects_of(opened(name, **advice(caught.value)))["a"][0][1] in (
            box,
            [30, 24, 60, 44],
        )
    for name in "coco-one-box-drawn-backwards", "coco-some-images-absent":
        loader = jd.Loader(source := opened(name), batch_size=8, on_error="skip")
        with pytest.warns(UserWarning, match="skipped"):
            assert loader[0]["mask"].sum() == len(source) - 1
    assert objects_of(jd.load(real_data / "raccoon-sample"))["raccoon-1"] == [
        ("raccoon", [81, 88, 522, 408])
    ]
