import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import images
from PIL import ExifTags, Image
from runs import run

import train
from reglab import data
from reglab.base.devices import AXIS
from reglab.base.errors import UsageError
from reglab.data.augment import Augmentation
from reglab.inference import load_run


def save(name, pixels, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)


def flat(value, shape=(4, 6)):
    return np.full(shape, value, np.uint8)


def load(**keys):
    return data.load(data.DataConfig(path="set", **{"validation": 0} | keys), 0)


@pytest.mark.parametrize("sample", ["all", 8], ids=["decoded", "lazy"])
def test_classes_keep_their_indices_beside_stray_files(sample, caplog):
    for split, classes in {"train": "abc", "Test": "bc"}.items():
        for k, label in enumerate(classes):
            save(f"set/{split}/{label}/{k}.PNG", flat(ord(label)))
    save("set/train/.ipynb_checkpoints/0.png", flat(0))
    for stray in ("set/.DS_Store", "set/train/a/._0.png", "set/train/a/Thumbs.db"):
        Path(stray).write_bytes(b"x")
    dataset = load(sample=sample)
    assert dataset.task.labels == ("a", "b", "c")
    assert dataset.take(dataset.splits["test"])[1].tolist() == [1, 2]
    assert dataset.source.x_test[:].mean((1, 2)).tolist() == [ord("b"), ord("c")]
    assert "Thumbs.db" in caplog.text and "._0" not in caplog.text


def test_splits_are_never_taken_for_classes():
    for name in ("training_set/cat", "training_set/train", "test_set/cat"):
        save(f"set/{name}/0.png", flat(0))
    assert load().task.labels == ("cat", "train")
    for layout in (["train", "test"], ["cat/train", "dog/train", "dog/test"]):
        shutil.rmtree("set")
        for name in layout:
            save(f"set/{name}/0.png", flat(0))
        with pytest.raises(UsageError, match="images go in train/CLASS/"):
            load()


def test_deep_images_keep_their_ratio():
    save("set/a/0.png", np.full((4, 6), 1000, np.uint16))
    save("set/b/0.png", np.full((4, 6), 50_000, np.uint16))
    save("set/c/0.png", flat(255))
    low, high, white = load().source.x_train.mean((1, 2))
    np.testing.assert_allclose([high / low, high / white], [50, 50_000 / 65_535], 1e-6)


def test_grey_colour_alpha_and_rotation():
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save("set/a/0.png", upright)
    save("set/a/1.png", np.rot90(upright), exif=exif)
    save("set/b/0.png", Image.new("RGB", (6, 4), (9, 0, 200)).quantize())
    save("set/b/1.png", Image.new("RGBA", (6, 4), (255, 0, 0, 0)))
    grey, turned, palette, clear = load().source.x_train
    np.testing.assert_array_equal([grey, turned], [np.stack([upright] * 3, -1)] * 2)
    assert (palette == (9, 0, 200)).all() and (clear == 128).all()


def test_mixed_sizes_are_resized_and_an_edit_is_seen():
    save("set/a/0.jpeg", flat(50, (300, 40)))
    save("set/b/0.bmp", flat(100))
    assert load().input_shape == (64, 64)
    save("set/b/0.bmp", flat(200, (5, 5)))
    np.testing.assert_allclose(load().source.x_train.mean((1, 2)), [50, 200], atol=1)
    assert len(list(Path("cache").rglob("*.npz"))) == 1
    assert load(image_size=8).input_shape == (8, 8)


@pytest.mark.parametrize("length", [0, 60])
def test_a_broken_image_is_named(rng, length):
    for label in "ab":
        save(f"set/{label}/0.png", rng.integers(0, 256, (16, 16), np.uint8))
    (file := Path("set/b/0.png")).write_bytes(file.read_bytes()[:length])
    with pytest.raises(UsageError, match=r"cannot read the image .*set/b/0\.png"):
        load()


def test_a_folder_trains_and_its_predictions_name_the_files(rng):
    for k, (x, y) in enumerate(zip(*images(rng, 100, (6, 6)), strict=True)):
        save(f"set/{'dark' if y < 5 else 'light'}/{k}.png", x)
    settings = "data.path=set", "data.augment=[flip]", "model=[{type: dense}]", "optimizer.lr=0.1"
    assert run(*settings, "steps=30", "workdir=run", config="mlp")["test_accuracy"] == 1
    assert train.main(["run", "--predictions", "own.csv"]) == 0
    own = [line.split(",") for line in Path("own.csv").read_text().split()[1:]]
    assert len(own) == 20 and all(Path(file).parent.name == label for file, label in own)
    save("new/x.png", flat(240, (20, 30, 3)))
    assert train.main(["run", "--predictions", "p.csv", "data.path=new"]) == 0
    assert Path("p.csv").read_text().split() == ["file,prediction", f"{Path.cwd()}/new/x.png,light"]
    assert load_run("run").predict(flat(0, (1, 6, 6))).tolist() == ["dark"]


@pytest.mark.parametrize(
    "shape, axes", [((8, 16), (0, 1)), ((8, 16, 3), (0, 1)), ((3, 8, 16), (1, 2))]
)
def test_augmentation_gives_every_flip_and_shift_on_any_number_of_devices(rng, shape, axes):
    image, augment = (
        rng.normal(size=shape).astype(np.float32),
        Augmentation(("flip", "crop"), shape),
    )
    mapped = jax.jit(jax.vmap(augment, (None, 0), axis_name=AXIS))
    one, four = (
        mapped(jax.random.key(0), np.tile(image.ravel(), (n, 400 // n, 1))).reshape(400, -1)
        for n in (1, 4)
    )
    np.testing.assert_array_equal(one, four)
    wanted = set()
    for seen in (image, np.flip(image, axes[1])):
        padded = np.pad(np.moveaxis(seen, axes, (0, 1)), [(1, 1), (2, 2), (0, 0)][: len(shape)])
        for top, left in np.ndindex(3, 5):
            wanted.add(np.moveaxis(padded[top:, left:][:8, :16], (0, 1), axes).tobytes())
    assert {row.tobytes() for row in np.asarray(one)} == wanted


def test_augmentation_changes_training_alone(rng):
    x, y = images(rng, 40, (6, 6))
    np.savez("d.npz", x=x, y=y)
    still = "data.path=d.npz", "model=[{type: dense}]", "steps=2", "optimizer.lr=1e-30"
    plain, cropped = (
        run(*still, f"data.augment={kind}", f"workdir={kind}", config="mlp")
        for kind in ("none", "crop")
    )
    assert plain["test_loss"] == cropped["test_loss"]
    assert Path("none/metrics.jsonl").read_text() != Path("crop/metrics.jsonl").read_text()
    with pytest.raises(UsageError, match="needs images"):
        Augmentation(("flip",), (36,))
