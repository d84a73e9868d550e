"""What users of ml-collections' own flags type."""

import argparse
import sys

import pytest
from helpers import write

from jaxdata.cli import arguments

FILE = """
from jaxdata.training import default_config

def get_config(model="resnet8"):
    config = default_config()
    config.model = model
    config.data.mean = (0.1, 0.2, 0.3)
    config.learning_rate = config.get_ref("batch_size").to_float() / 640
    return config
"""


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    def parsed(*words):
        arguments.add_config(parser := argparse.ArgumentParser())
        return arguments.read_config(arguments.parse(parser, words))

    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.py", FILE)
    return parsed


def test_text_after_a_colon_goes_to_get_config(config_of):
    assert config_of("--config=a.py:resnet20").model == "resnet20"


def test_a_field_that_refers_to_another_follows_its_override(config_of):
    assert config_of("--config=a.py", "--config.batch_size=256").learning_rate == 0.4


def test_a_field_that_refers_to_another_can_be_overridden_itself(config_of):
    words = "--config.learning_rate=1", "--config.batch_size=256", "--config=a.py"
    assert config_of(*words).learning_rate == 1


def test_one_item_of_a_tuple_or_a_dict_can_be_set(config_of):
    data = config_of(
        "--config=a.py", "--config.data.mean[1]=0.5", "--config.data.options['exif']=false"
    ).data
    assert data.mean == (0.1, 0.5, 0.3) and data.options == {"exif": False}


def test_one_item_of_an_option_can_be_set(config_of):
    words = "--config.data.options.classes=['a', 'b']", "--config.data.options.classes[1]=c"
    assert config_of(*words).data.options == {"classes": ["a", "c"]}


def test_a_flag_without_a_value_does_not_swallow_the_next(config_of, capsys):
    with pytest.raises(SystemExit):
        config_of("--config.data.options.exif", "--config.seed=1")
    assert "--config.data.options.exif needs a value" in capsys.readouterr().err


def test_epochs_beside_steps_are_refused(config_of):
    with pytest.raises(ValueError, match=r"epochs is not used while steps.*steps=None"):
        config_of("--config.epochs=1", "--config.steps=5")
    assert config_of("--config.epochs=1", "--config.steps=5", "--config.steps=None").epochs == 1


def test_a_flagfile_stands_for_its_lines_and_later_flags_win(config_of, tmp_path):
    write(tmp_path / "inner.txt", "--config.data.source=my photos\n")
    write(
        tmp_path / "flags.txt",
        "# a comment\n--config=a.py\n\n--config.seed=1\n--config.epochs=3\n--flagfile=inner.txt\n",
    )
    config = config_of("--flagfile", "flags.txt", "--config.seed=2")
    assert (config.seed, config.epochs, config.data.source) == (2, 3, "my photos")


def test_a_missing_flagfile_is_named(config_of, capsys):
    with pytest.raises(SystemExit):
        config_of("--flagfile=nothing.txt")
    assert "nothing.txt" in capsys.readouterr().err


def test_a_repeated_tuple_flag_must_say_what_it_means(config_of):
    with pytest.raises(ValueError, match=r"data\.mean is given twice"):
        config_of("--config.data.mean=0.1", "--config.data.mean=0.2")
    assert config_of("--config.data.mean=0.1", "--config.data.mean=(0.2,)").data.mean == (0.2,)


def test_a_config_file_can_import_the_file_beside_it(config_of, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(tmp_path / "configs/beside_the_config.py", "def get_config(): return {'seed': 7}")
    write(tmp_path / "configs/b.py", "from beside_the_config import get_config")
    assert config_of("--config=configs/b.py").seed == 7
