import numpy as np
import pytest
from helpers import by_pillow, noise, sequence_file, write

import jaxdata as jd


@pytest.mark.parametrize("compression", ["none", "record", "block"])
def test_files_that_hadoop_wrote(real_data, compression):
    folder = real_data / "sequence-files"
    source = jd.load(folder / f"{compression}.seq")
    assert source.labels.tolist() == [0, 1, 2, 0, 1, 2]
    for number, example in enumerate(source):
        np.testing.assert_array_equal(
            example["image"], by_pillow(folder / f"expected/{number}.png")
        )


@pytest.mark.parametrize("compression", ["none", "record", "block"])
def test_a_folder_of_files_with_names(tmp_path, compression):
    images = noise(2, 3, 4, 3)
    for number, image in enumerate(images):
        records = {f"{number}.JPEG\n{5 - number}": image}
        write(tmp_path / f"train/part_{number}.seq", sequence_file(records, compression))
    source = jd.load(tmp_path, color="bgr")
    assert source.names == ["0.JPEG", "1.JPEG"] and source.labels.tolist() == [4, 3]
    np.testing.assert_array_equal([example["image"] for example in source], images[..., ::-1])


def test_a_label_of_0_is_refused(tmp_path):
    with pytest.raises(jd.DataError, match="label from 1"):
        jd.load(write(tmp_path / "a.seq", sequence_file({"0": noise(2, 2, 3)}, "none")))
