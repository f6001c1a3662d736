"""Comparisons with float64 references, the docs' examples, and writers of small data files."""

import gzip
import io
import re
import tarfile
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def thorough(*values, **options):
    """A slow case of a parametrised test, which repeats what a quicker one covers."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)


def snippets(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def run_examples(page):
    for code in snippets(page):
        exec(code, {"__name__": "example"})


def assert_close(actual, expected, tolerance=1e-4, floor=0.0):
    """Each array agrees to `tolerance` times its own largest entry."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(got) == np.shape(want)
        assert np.isfinite(want).all()
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max() + floor)


def assert_matches(fast, reference, *args, tolerance=1e-4, floor=0.0):
    """`fast` in float32 has the values and gradients of `reference` in float64."""

    def value_and_gradients(f, dtype):
        def both(*args):
            value, pullback = jax.vjp(f, *args)
            normal = np.random.default_rng(1).normal
            direction = jax.tree.map(lambda v: normal(size=v.shape).astype(v.dtype), value)
            # A gradient for each output, since they may differ in size by orders of magnitude.
            leaves, structure = jax.tree.flatten(direction)
            alone = ([x * (x is kept) for x in leaves] for kept in leaves)
            return value, [pullback(jax.tree.unflatten(structure, d)) for d in alone]

        rounded = jax.tree.map(lambda x: np.asarray(x, np.float32).astype(dtype), args)
        return jax.device_get(jax.jit(both)(*rounded))

    with jax.enable_x64():
        expected = value_and_gradients(reference, np.float64)
    assert all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(expected))
    assert_close(value_and_gradients(fast, np.float32), expected, tolerance, floor)


def assert_finite(tree):
    chex.assert_tree_all_finite(tree)


def images(rng, count, shape):
    """Noise whose brightness gives its label, 0 to 9."""
    labels = (np.arange(count) % 10).astype(np.uint8)
    noise = rng.integers(0, 20, (count, *shape))
    return (noise.T + 25 * labels).T.astype(np.uint8), labels


def idx_files(rng, zipped=True):
    """A small data set in MNIST's layout, as its arrays and as file contents by name."""
    arrays = (*images(rng, 60, (6, 5)), *images(rng, 20, (6, 5)))
    names = [f"{s}-{k}-ubyte" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
    files = {}
    for name, array in zip(names, arrays, strict=True):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        content += array.tobytes()
        files[name + ".gz" * zipped] = gzip.compress(content) if zipped else content
    return arrays, files


def cifar_archive(rng):
    """A small data set in CIFAR-10's binary format, as its arrays and as a .tar.gz."""
    (x, y), test = images(rng, 100, (32, 32, 3)), images(rng, 20, (32, 32, 3))
    batches = {f"data_batch_{k + 1}": (x[20 * k :][:20], y[20 * k :][:20]) for k in range(5)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, batch in reversed((batches | {"test_batch": test}).items()):
            content = b"".join(
                bytes([label]) + b"".join(image[..., plane].tobytes() for plane in range(3))
                for image, label in zip(*batch, strict=True)
            )
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return (x, y, *test), buffer.getvalue()


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def assert_holds(source, arrays):
    actual = source.x_train, source.y_train, source.x_test, source.y_test
    for got, want in zip(actual, arrays, strict=True):
        np.testing.assert_array_equal(got, want)
