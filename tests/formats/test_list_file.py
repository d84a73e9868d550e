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
    ids=[
        "plain",
        "from Windows",
        "quoted",
        "a spreadsheet with a title",
        "ids without extensions",
        "other spellings",
        "names as labels",
    ],
)
def test_lists_as_people_save_them(listed, text):
    source = listed(text)
    assert source.names == NAMES and source.labels.tolist() == [2, 0, 1]
    assert source[1]["image"].shape == (8, 8, 3)


def test_several_labels(listed):
    assert listed("img/a.jpg 3,7\nimg/é.png 1,2\n").labels.tolist() == [[3, 7], [1, 2]]
    assert listed("img/a.jpg 3,7,9\nimg/é.png 1\n").labels.tolist() == [[3, 7, 9], [1, -1, -1]]


def test_several_names_in_a_cell(listed):
    source = listed("file,tags\nimg/a.jpg,sky sea\nimg/é.png,sea\n", label_separator=" ")
    assert source.classes == ["sea", "sky"] and source.labels.tolist() == [[1, 0], [0, -1]]


def test_two_tags_that_every_image_has_are_not_taken_for_vectors(listed):
    source = listed("file,tags\nimg/a.jpg,sky sea\nimg/é.png,sea sky\n", label_separator=" ")
    batch = jd.Loader(source, [jd.ops.OneHot()], batch_size=8)[0]
    assert batch["label"][:2].tolist() == [[1, 1], [1, 1]]


def test_an_unknown_encoding_is_a_wrong_argument(listed):
    with pytest.raises(ValueError, match="no encoding 'utf-9'"):
        listed("img/a.jpg 0", encoding="utf-9")


def test_another_root_and_given_classes(listed, tmp_path):
    assert listed("a.jpg cat", root=tmp_path / "img", classes=["dog", "cat"]).labels.tolist() == [1]


def test_a_list_without_labels(listed):
    assert listed("img/my photo.jpg\n", labeled=False).labels is None


def test_a_label_column_by_its_title(listed):
    assert listed("path,age,breed\nimg/a.jpg,3,5\n", label_column="breed").labels.tolist() == [5]


def test_another_encoding(listed):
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
    ids=[
        "mistyped label",
        "missing label",
        "missing file",
        "negative label",
        "thousands",
        "two columns",
        "a cell too many",
        "letter case",
        "a final point",
        "Latin-1",
        "empty",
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


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("img/a.jpg\t1,0,0,1\nimg/é.png\t0,1,0,0\n", {}),
        ("img/a.jpg 1 0 0 1\nimg/é.png 0 1 0 0\n", {"label_separator": " "}),
        ("img/a.jpg 1 0 0 1\nimg/é.png 0 1 0 0\n", {"label_column": [1, 2, 3, 4]}),
        ('file,label\nimg/a.jpg,"[1, 0, 0, 1]"\nimg/é.png,[0. 1. 0. 0.]\n', {}),
        ("file,w,x,y,z\nimg/a.jpg,1,0,0,TRUE\nimg/é.png,0,1.0,0,0", {"label_column": [*"wxyz"]}),
        (
            "file,z,w,x\nimg/a.jpg,1,1,0\nimg/é.png,0,0,1\n",
            {"label_column": [*"zwx"], "classes": [*"wxyz"]},
        ),
    ],
    ids=[
        "commas",
        "spaces",
        "numbered columns",
        "printed lists",
        "titled columns",
        "columns in another order",
    ],
)
def test_rows_of_zeros_and_ones_are_vectors(listed, text, options):
    source, vectors = listed(text, **options), [[1, 0, 0, 1], [0, 1, 0, 0]]
    assert len(source.classes) == 4
    for steps in ([], [jd.ops.OneHot()]):
        assert jd.Loader(source, steps, batch_size=8)[0]["label"][:2].tolist() == vectors


@pytest.mark.parametrize(
    "cell",
    ["['sky', 'sea']", '["sky","sea"]', "['sky' 'sea']", "[sky,sea]"],
    ids=["Python", "JSON", "NumPy", "unquoted"],
)
def test_a_printed_list_gives_its_tags(listed, cell):
    source = listed(f"file\tlabels\nimg/a.jpg\t{cell}\nimg/é.png\t['sea']\n{NAMES[1]}\t[]\n")
    assert source.classes == ["sea", "sky"]
    assert source.labels.tolist() == [[1, 0], [0, -1], [-1, -1]]


@pytest.mark.parametrize(
    ("text", "advice", "options", "labels"),
    [
        (
            "file,tags\n{0},a b\n{2},c",
            "label_separator=",
            {"label_separator": " "},
            [[0, 1], [2, -1]],
        ),
        ("file,y\n{0},a\n{1},a b\n{2},b", "classes=", {"classes": ["a b", "a", "b"]}, [1, 0, 2]),
        (",path\n0,{0}\n1,{2}\n", "labeled=False", {"labeled": False}, None),
        ("Unnamed: 0,path\n0,{0}\n1,{2}\n", "labeled=False", {"labeled": False}, None),
        ("path,photo_id\n{0},77\n{2},93\n", "labeled=False", {"labeled": False}, None),
        ("1,{0}\n0,{2}\n", "label_column=0", {"label_column": 0}, [1, 0]),
        ("{0} 4 1 1\n{2} 2 1 1\n", "label_column=", {"label_column": 1}, [4, 2]),
        (
            "img/a 4 1 7\nimg/é 2 1 8\n",
            "path_column=",
            {"path_column": 0, "label_column": 3},
            [7, 8],
        ),
        ("4 {0}\n2 {1}\n", "has no label", {"path_column": 1, "label_column": 0}, [4, 2]),
        ("{0}\n{2}\n", "labels_from_folders=True", {"labels_from_folders": True}, [0, 0]),
        (
            "file,a,b\n{0},0,1\n{2},1,1",
            "one for each class",
            {"label_column": ["a", "b"]},
            [[0, 1], [1, 1]],
        ),
    ],
    ids=[
        "spaced tags",
        "a name with a space",
        "row numbers",
        "pandas' row numbers",
        "ids",
        "labels first",
        "spaced columns",
        "spaced columns without extensions",
        "spaced, labels first",
        "only paths",
        "a column for each class",
    ],
)
def test_the_advice_in_a_message_works(listed, text, advice, options, labels):
    with pytest.raises(jd.DataError, match=advice):
        listed(text.format(*NAMES))
    source = listed(text.format(*NAMES), **options)
    assert source.names[0] == NAMES[0]
    assert source.labels is None if labels is None else source.labels.tolist() == labels


def test_a_long_list_keeps_its_rows_and_line_numbers(listed):
    rows = [f'{NAMES[n % 3]},{n % 7},"two\nlines"' if n % 400 == 0 else "" for n in range(3000)]
    rows = [row or f"{NAMES[n % 3]},{n % 7}" for n, row in enumerate(rows)]
    text = "\n".join(["path,label,note", *rows[:1700], ",,", "path,label,note", *rows[1700:]])
    source = listed(text)
    assert source.labels.tolist() == [n % 7 for n in range(3000)] and source.names == NAMES * 1000
    with pytest.raises(jd.DataError, match=f"line {len(text.splitlines()) + 1}: there is no file"):
        listed(f"{text}\nimg/b.jpg,1")


def test_an_id_that_fits_two_files_is_refused(listed, tmp_path):
    write(tmp_path / "img/A.png")
    assert listed("img/A.png 0\nimg/a.jpg 0\nimg/é 1").names == ["img/A.png", NAMES[0], NAMES[2]]
    with pytest.raises(jd.DataError, match=r"line 1: .* any of \['img/A.png', 'img/a.jpg'\]"):
        listed("img/a 0")


def test_output_may_go_beside_a_list_but_not_among_its_images(listed, tmp_path):
    source = listed("img/a.jpg 0\nimg/é.png 1\n")
    assert jd.pack(source, tmp_path / "out")
    with pytest.raises(ValueError, match="inside"):
        jd.pack(source, tmp_path / "img/out")


@pytest.mark.parametrize(
    ("line", "is_label"),
    [
        (lambda n: f"c{n}/a.png {4 * n}", True),
        (lambda n: f"c{n}/a.png {n + 1}", False),
        (lambda n: f"case{4 * n}/a.png {4 * n}", False),
        (lambda n: f"all/{n}.png {4 * n}", False),
    ],
    ids=["a sample of classes", "row numbers", "ids in the paths", "one folder"],
)
def test_a_long_list_whose_numbers_all_differ(tmp_path, line, is_label):
    lines = [line(n) for n in range(60)]
    for text in lines:
        write(tmp_path / text.split()[0])
    file = write(tmp_path / "list.txt", "\n".join(lines))
    if not is_label:
        with pytest.raises(jd.DataError, match="label_column=1"):
            jd.ListSource(file)
    source = jd.ListSource(file, **({} if is_label else {"label_column": 1}))
    assert source.labels.tolist() == [int(text.split()[1]) for text in lines]
