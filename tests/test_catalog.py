"""TFDS, against a loopback server and folders that the tests make."""

import functools
import hashlib
import http.server
import importlib.util
import io
import shutil
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from helpers import assert_holds, cifar_archive, idx_files, images, write_files
from PIL import Image
from tensorflow_datasets.core.download.checksums import UrlInfo

from reglab import data
from reglab.base.errors import UsageError
from reglab.data import DataConfig, catalog
from reglab.data.feed import feed_for

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves files by name, and returns their URLs and checksums as TFDS lists them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def publish(files):
            write_files(tmp_path / "site", files)
            return {
                f"http://127.0.0.1:{server.server_port}/{name}": UrlInfo(
                    tfds.core.utils.Size(len(content)), hashlib.sha256(content).hexdigest(), name
                )
                for name, content in files.items()
            }

        yield publish
        server.shutdown()


@pytest.mark.parametrize("name", catalog.ORIGINALS)
def test_originals_are_downloaded_once(rng, serve, monkeypatch, name):
    if name == "cifar10":
        arrays, archive = cifar_archive(rng)
        contents = {"cifar-10-binary.tar.gz": archive}
    else:
        arrays, contents = idx_files(rng)
    builder = tfds.builder_cls(name)
    assert {info.filename for info in builder.url_infos.values()} == set(contents)
    monkeypatch.setattr(builder, "url_infos", serve(contents))
    config = DataConfig(name=name, tfds_dir="tfds")
    assert_holds(catalog.load(config), arrays)
    shutil.rmtree("site")
    assert_holds(catalog.load(config), arrays)


def test_a_wrong_checksum_is_refused(rng, serve):
    url_infos = serve(idx_files(rng)[1])
    write_files(Path("site"), idx_files(rng)[1])
    with pytest.raises(UsageError, match="wrong checksum"):
        catalog.download("mnist", url_infos, Path("downloads"))


def test_a_failed_download_explains_data_path(rng, serve):
    url_infos = serve(idx_files(rng)[1])
    shutil.rmtree("site")
    with pytest.raises(UsageError, match=r"(?s)cannot download mnist.*data\.path=PATH"):
        catalog.download("mnist", url_infos, Path("downloads"))


def test_no_network_is_reported_without_retrying(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tfds.download, "DownloadManager", None)  # it would retry for minutes
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url_infos = {f"http://127.0.0.1:{closed.getsockname()[1]}/x": UrlInfo(1, "0", "x")}
        with pytest.raises(UsageError, match=r"(?s)cannot download mnist.*data\.path=PATH"):
            catalog.download("mnist", url_infos, Path("downloads"))


def prepare(splits, shape):
    """Writes a set called `shapes` as TFDS prepares one."""
    folder = Path("tfds/shapes/1.0.0").resolve()
    folder.mkdir(parents=True)
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=shape),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
    )
    for split, (x, y) in splits.items():
        writer = ArrayRecordWriter(
            str(folder / f"shapes-{split}.array_record-00000-of-00001"), "group_size:1"
        )
        for image, label in zip(x, y, strict=True):
            Image.fromarray(image.squeeze()).save(png := io.BytesIO(), "png")
            writer.write(features.serialize_example({"image": png.getvalue(), "label": int(label)}))
        writer.close()
    infos = [tfds.core.SplitInfo(split, [len(y)], 0) for split, (_, y) in splits.items()]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, check_data=False
    )
    return DataConfig(name="shapes", tfds_dir="tfds")


def test_a_prepared_set_is_read_and_cached(rng):
    train, held = images(rng, 30, (4, 5, 3)), images(rng, 10, (4, 5, 3))
    config = prepare({"train": train, "validation": held, "test": (held[0], [-1] * 10)}, (4, 5, 3))
    assert_holds(catalog.load(config), (*train, *held))
    for path in Path("tfds").rglob("*.array_record-*"):
        path.unlink()
    assert_holds(catalog.load(config), (*train, *held))


@pytest.mark.parametrize("held", ["test", "other"])
def test_a_streamed_set_gives_the_batches_of_a_decoded_one(rng, held):
    config = prepare(
        {"train": images(rng, 300, (4, 5, 3)), held: images(rng, 9, (4, 5, 3))}, (4, 5, 3)
    )
    config = config.model_copy(update={"standardize": "none"})
    streamed, decoded = (data.load(config.model_copy(update={"sample": s}), 0) for s in (64, "all"))
    assert streamed.streams and not decoded.streams
    x, y = decoded.examples[:2]
    rows = feed_for(decoded, 64, 9).batches(0, 9)
    np.testing.assert_equal(feed_for(streamed, 64, 9).batches(0, 9), (x[rows], y[rows]))


def test_images_of_many_sizes_are_resized_and_a_test_split_is_cut():
    x = [np.full((4 + k, 9, 1), k, np.uint8) for k in range(20)]
    source = catalog.load(prepare({"train": (x, np.arange(20) % 10)}, (None, None, 1)))
    assert (source.x_train.shape, source.x_test.shape) == ((18, 64, 64, 1), (2, 64, 64, 1))
    np.testing.assert_array_equal(source.x_train.mean((1, 2, 3)) % 10, source.y_train)


class Noise(tfds.core.GeneratorBasedBuilder):
    """A set that is prepared without a download."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(4, 5, 3)),
            "kind": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "kind"),
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples(30), "test": self._generate_examples(10)}

    def _generate_examples(self, count):
        for key, (x, y) in enumerate(
            zip(*images(np.random.default_rng(0), count, (4, 5, 3)), strict=True)
        ):
            yield key, {"picture": x, "kind": int(y)}


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs the prepare extra")
@pytest.mark.parametrize("as_tfrecord", [False, True])
def test_the_extra_prepares_a_set_and_reads_tfrecords(as_tfrecord):
    if as_tfrecord:
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        Noise(data_dir="tfds").download_and_prepare(download_config=offline)
    source = catalog.load(DataConfig(name="noise", tfds_dir="tfds"))
    assert (len(source.x_train), len(source.x_test)) == (30, 10)
    np.testing.assert_array_equal(source.x_train.max((1, 2, 3)) // 25, source.y_train)


@pytest.mark.skipif(HAS_TENSORFLOW, reason="the prepare extra is installed")
def test_an_unprepared_set_asks_for_the_extra():
    with pytest.raises(UsageError, match="`prepare` extra"):
        catalog.load(DataConfig(name="noise", tfds_dir="tfds"))


@pytest.mark.parametrize(
    "name, message",
    [("digitz", "did you mean 'digits'"), ("imdb_reviews", "not an image-classification set")],
)
def test_a_set_that_cannot_be_read_is_explained(name, message):
    with pytest.raises(UsageError, match=message):
        catalog.load(DataConfig(name=name, tfds_dir="tfds"))
