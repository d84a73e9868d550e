import pytest
from helpers import write

import jaxdata as jd

NAMES = ["img/a.jpg", "img/my photo.jpg", "img/é.png"]


@pytest.fixture
def listed(tmp_path):
    for name in NAMES:
        write(tmp_path / name)
    return lambda text, **options: jd.ListSource(write(tmp_path / "list.txt", text), **options)


@pytest.mark.parametrize(
    "text",
    [
        "img/a.jpg 2\nimg/my photo.jpg 0\nimg/é.png 1\n",
        "\ufeffimg\\a.jpg\t2  \r\n\r\nimg\\my photo.jpg \t 0\r\n./img/é.png 1",
        'path,label\nimg/a.jpg,2\n"img/my photo.jpg","0"\nimg/é.png,1\n',
        "Pets;;\n;;\nLabel;Age;File Name\n2;x;img/a.jpg\n;;\n0;;img/my photo.jpg\n1.0;;img/é.png",
        "id\twidth\tclass\nimg/a\t9\t2\nimg/my photo\t9\t0\nimg/é\t9\t1\n",
        "img/A.JPG,2.00e+00\rimg/my photo.jpg,0\rimg/e\u0301.png,1\r",
        "image,label\nimg/a.jpg,zebra\nimg/my photo.jpg,ant eater\nimg/é.png,bee\n",
    ],
    ids=range(7),
)
def test_lists_as_people_save_them(listed, text):
    source = listed(text)
    assert source.names == NAMES and source.labels.tolist() == [2, 0, 1]
    assert source[1]["image"].shape == (8, 8, 3)


def test_several_labels(listed):
    assert listed("img/a.jpg 3,7\nimg/é.png 1,2\n").labels.tolist() == [[3, 7], [1, 2]]
    assert listed("img/a.jpg 3,7,9\nimg/é.png 1\n").labels.tolist() == [[3, 7, 9], [1, -1, -1]]
    source = listed("file,tags\nimg/a.jpg,sky sea\nimg/é.png,sea\n", label_separator=" ")
    assert source.classes == ["sea", "sky"] and source.labels.tolist() == [[1, 0], [0, -1]]


def test_options(listed, tmp_path):
    assert listed("a.jpg cat", root=tmp_path / "img", classes=["dog", "cat"]).labels.tolist() == [1]
    assert listed("img/my photo.jpg\n", labeled=False).labels is None
    assert listed("path,age,breed\nimg/a.jpg,3,5\n", label_column="breed").labels.tolist() == [5]
    assert listed("img/é.png 1".encode("utf-16"), encoding="utf-16").names == ["img/é.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("img/a.jpg 1\n\nimg/é.png 3x\n", "line 3: label '3x'"),
        ("img/a.jpg 1\nimg/é.png\n", "line 2: .* has no label"),
        ("img/a.jpg 1\nimg/b.jpg 2\n", "line 2: there is no file"),
        ("img/a.jpg -1\n", "line 1: label '-1'"),
        ("img/a.jpg 1,000\n", "label_separator="),
        ("path,age,breed\nimg/a.jpg,3,5\n", "label_column="),
        ("path,label\nimg/a.jpg,3,5\n", "line 2: it has more cells"),
        ("path,label\nimg/a.jpg,Cat\nimg/é.png,cat\n", "letter case"),
        ("path,label\nimg/a.jpg,cat.\nimg/é.png,cat\n", "line 3: classes 'cat.' and 'cat'"),
        ("img/é.png 1".encode("latin-1"), "encoding="),
        ("\n\n", "no examples"),
    ],
)
def test_what_is_wrong_or_unclear_names_the_line_or_the_option(listed, text, message):
    with pytest.raises(jd.DataError, match=message):
        listed(text)


def test_a_kaggle_layout_keeps_label_numbers_across_splits(tmp_path):
    for name in ("train/1.jpg", "train/2.jpg", "val/3.jpg"):
        write(tmp_path / name)
    write(tmp_path / "train.csv", "id,label\n1,cat\n2,dog\n")
    write(tmp_path / "val.csv", "id,label\n3,dog\n")
    assert jd.load(tmp_path, split="val").labels.tolist() == [1]
