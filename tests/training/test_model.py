import jax
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file

import jaxdata as jd
from jaxdata import ops
from jaxdata.training import ResNet, load_pretrained, weights
from jaxdata.training.resnet import abstract_resnet


@pytest.mark.parametrize(
    ("name", "classes", "published"),
    [
        ("resnet18", 1000, 11_689_512),  # torchvision's counts
        ("resnet34", 1000, 21_797_672),
        ("resnet50", 1000, 25_557_032),
        ("resnet101", 1000, 44_549_160),
        ("resnet20", 10, pytest.approx(0.27e6, rel=0.01)),  # He et al.'s
        ("resnet56", 10, pytest.approx(0.85e6, rel=0.01)),
    ],
)
def test_parameter_counts(name, classes, published):
    model = abstract_resnet(name=name, num_classes=classes)
    assert sum(leaf.size for leaf in weights.of_model(model, nnx.Param).values()) == published


def predictions(model, source):
    resize = ops.Resize(235, interpolation="bicubic")
    normalize = ops.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = [resize, ops.CenterCrop(224), normalize]
    loader = jd.Loader(source, steps, batch_size=10, sharding=jax.devices()[0])
    predict = nnx.jit(lambda model, images: model(images).argmax(axis=1))
    return np.concatenate([predict(model, batch["image"]) for batch in loader])


@pytest.mark.long
def test_pretrained_resnet18_agrees_with_timm(hub, real_data):
    source = jd.ListSource(real_data / "imagenet-sample/timm-resnet18-top1.txt")
    agrees = predictions(load_pretrained("timm/resnet18.a1_in1k"), source) == source.labels
    assert agrees.mean() >= 0.99


@pytest.mark.long
def test_pretrained_resnet50_knows_imagenet(hub, real_data):
    source = jd.subset(jd.ListSource(real_data / "imagenet-sample/labels.txt"), range(20))
    assert (
        predictions(load_pretrained("timm/resnet50.a1_in1k"), source) == source.labels
    ).sum() > 15


def test_weights_for_a_resnet_that_blurs_are_refused(tmp_path):
    save_file({"fc.bias": np.zeros(3, np.float32)}, file := tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "resnetblur50"}')
    for weights_of in (file, "timm/resnetaa50.a1h_in1k"):
        with pytest.raises(jd.DataError, match="has blurring layers"):
            load_pretrained(weights_of)


def test_other_weights_are_refused(tmp_path):
    save_file({"fc.bias": np.zeros(3, np.float32)}, tmp_path / "other.safetensors")
    with pytest.raises(jd.DataError, match="not the weights of a plain ResNet"):
        load_pretrained(tmp_path / "other.safetensors")
    with pytest.raises(jd.DataError, match="no weights could be read"):
        load_pretrained(tmp_path / "missing.safetensors")


def test_features_are_what_the_last_layer_classifies():
    model = ResNet("resnet8", 5, rngs=nnx.Rngs(0))
    model.eval()
    features = model.features(images := np.random.default_rng(0).random((2, 8, 8, 3), np.float32))
    assert features.shape == (2, 64) and features.dtype == np.float32
    np.testing.assert_allclose(
        features @ model.fc.kernel[...] + model.fc.bias[...], model(images), 1e-5
    )
