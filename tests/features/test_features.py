import dataclasses
import errno
import os
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pillow_heif
import pytest
from PIL import Image

import kraino
from kraino import KrainoError
from kraino.backbones import get_backbone
from kraino.features.decoding import Crop, load_pixels
from kraino.features.extraction import Extractor
from kraino.features.imported import ImportedFeatures


def save_image(path, image, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (9, 5), 100), (100, 100, 100)),
        ("deep.png", Image.fromarray(np.full((5, 9), 100 * 257, np.uint16)), (100, 100, 100)),
        ("clear.png", Image.new("RGBA", (9, 5), (0, 0, 0, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", (1, 1), (204, 0, 51)).quantize(), (204, 0, 51)),
        ("print.jpg", Image.new("CMYK", (9, 5), (255, 0, 0, 0)), (0, 255, 255)),
        ("old.BMP", Image.new("RGB", (9, 5), (1, 2, 3)), (1, 2, 3)),
        ("web.webp", Image.new("RGB", (9, 5), (255, 255, 255)), (255, 255, 255)),
        ("print.tiff", Image.new("CMYK", (900, 5), (255, 0, 0, 0)), (0, 255, 255)),
    ],
)
def test_images_decode_to_their_displayed_colors(tmp_path, name, image, expected):
    pixels = load_pixels(save_image(tmp_path / name, image), 4)
    assert pixels.shape == (4, 4, 3)
    assert (pixels == expected).all()


def test_the_format_is_detected_from_the_content(tmp_path):
    red = Image.new("RGB", (64, 32), (200, 0, 0))
    pillow_heif.from_pillow(red).save(tmp_path / "phone.heic")
    save_image(tmp_path / "png.jpg", red, format="PNG")
    save_image(tmp_path / "progressive.jpg", red, progressive=True)
    for path in tmp_path.iterdir():
        assert np.abs(load_pixels(path, 4) - np.array([200, 0, 0])).max() <= 4


def test_a_phone_photo_is_rotated_upright_and_never_cropped(tmp_path):
    upright = Image.new("RGB", (400, 40), "white")
    upright.paste("black", (0, 0, 50, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = load_pixels(
        save_image(tmp_path / "a.jpg", upright.rotate(90, expand=True), exif=exif), 16
    )
    assert pixels[:, 0].max() < 20
    assert pixels[:, -1].min() > 235


@pytest.fixture
def image_paths(tmp_path, shapes):
    return [
        shutil.copy(e.path, tmp_path) and tmp_path / e.path.name for e in shapes["train"][:12:3]
    ]


@pytest.fixture
def extractor(empty_home):
    """Return an extractor that counts the images it encodes."""

    class CountingExtractor(Extractor):
        encoded = 0

        def encode(self, pixels):
            self.encoded += len(np.unique(pixels, axis=0))
            return super().encode(pixels)

    return CountingExtractor(get_backbone("tiny"))


def test_each_image_is_encoded_once_under_any_name(extractor, image_paths):
    first = extractor.features(image_paths)
    second = extractor.features(
        [image_paths[2].rename(image_paths[2].with_name("new.png")), image_paths[0], image_paths[0]]
    )
    assert extractor.encoded == 4
    np.testing.assert_array_equal(second, first[[2, 0, 0]])


def test_an_image_edited_in_place_is_encoded_again(extractor, image_paths):
    before = extractor.features(image_paths)
    Image.new("RGB", (8, 8), "red").save(image_paths[1])
    assert (extractor.features(image_paths) != before).any(axis=1).tolist() == [
        False,
        True,
        False,
        False,
    ]
    assert extractor.encoded == 5


def test_other_weights_get_another_cache(extractor):
    other = Extractor(dataclasses.replace(extractor.backbone, weights_id="other"))
    assert other.cache.directory != extractor.cache.directory


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_corrupt_shard_is_rebuilt(extractor, image_paths, damage):
    before = extractor.features(image_paths)
    (shard,) = extractor.cache.directory.iterdir()
    content = bytearray(shard.read_bytes())
    content[content.index(before[1].tobytes()) + 2] ^= 0x40
    shard.write_bytes(content[:900] if damage == "truncated" else content)
    np.testing.assert_array_equal(extractor.features(image_paths), before)
    assert extractor.encoded == 8


def test_a_transient_error_never_deletes_a_shard(extractor, image_paths, monkeypatch):
    before = extractor.features(image_paths)
    (shard,) = extractor.cache.directory.iterdir()

    def raise_too_many_files(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(h5py, "File", raise_too_many_files)
        patch.setattr(Path, "read_bytes", raise_too_many_files)
        with pytest.raises(KrainoError, match=f"{shard.name} cannot be read .*Too many open"):
            extractor.features(image_paths)
    np.testing.assert_array_equal(extractor.features(image_paths), before)
    assert extractor.encoded == 4


def test_a_deleted_shard_is_named_and_then_rebuilt(extractor, image_paths):
    stored = extractor.load_lazily(image_paths)
    shutil.rmtree(extractor.cache.directory)
    with pytest.raises(KrainoError, match="shard-.* was deleted while it was in use"):
        stored[np.arange(2)]
    assert len(extractor.features(image_paths)) == 4


def test_a_shard_is_indexed_and_checked_once(extractor, image_paths, monkeypatch):
    extractor.features(image_paths)
    digests = [Crop(path).digest() for path in image_paths]
    locations = extractor.cache.locate(digests)
    monkeypatch.setattr(h5py, "File", None)
    assert extractor.cache.locate(digests) == locations
    assert sorted(row for _, row in locations.values()) == [0, 1, 2, 3]


def test_features_under_another_id_of_the_same_weights_are_found(extractor, image_paths):
    before, backbone = extractor.features(image_paths), extractor.backbone
    same = dataclasses.replace(backbone, weights_id="new", other_ids=(backbone.weights_id,))
    other = Extractor(same)
    other.encode = None
    np.testing.assert_array_equal(other.features(image_paths), before)


def test_a_traced_tensor_gives_the_features_of_an_array(extractor, image_paths):
    import tensorflow as tf

    mirrored, pixels = extractor.make_mirrored(), load_pixels(image_paths[0], 64)[None]
    traced = tf.function(mirrored.encode)(tf.constant(pixels, "float32"))
    np.testing.assert_allclose(traced, extractor.encode(pixels[:, :, ::-1]), atol=1e-5)


def test_a_newer_cache_is_rejected_and_kept(extractor, image_paths):
    extractor.features(image_paths)
    (shard,) = extractor.cache.directory.iterdir()
    with h5py.File(shard, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(KrainoError, match="newer kraino"):
        extractor.features(image_paths)
    assert shard.exists()


def test_unreadable_images_are_listed_together_and_readable_ones_are_cached(extractor, image_paths):
    image_paths[0].write_text("not an image")
    image_paths[3].write_bytes(image_paths[3].read_bytes()[:200])
    with pytest.raises(KrainoError, match=f"(?s){image_paths[0].name}.*{image_paths[3].name}"):
        extractor.features(image_paths)
    extractor.features(image_paths[1:3])
    assert extractor.encoded == 2


NAMES, TABLE = ["COCO_007.jpg", "cat.png"], np.array([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize("name", ["table.h5", "each.h5", "table.npz", "each.npz", "table.npy"])
def test_imported_features_in_every_layout(tmp_path, name):
    path = tmp_path / name
    arrays = (
        {"names": NAMES, "features": TABLE}
        if "table" in name
        else dict(zip(NAMES, TABLE, strict=True))
    )
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        np.save(path, TABLE)
        path.with_suffix(".txt").write_text("\n".join(NAMES))
    assert ImportedFeatures(path).features(["photos/cat.jpg", "7"]).tolist() == [[3, 4], [1, 2]]
    with pytest.raises(KrainoError, match="no features for the images dog"):
        ImportedFeatures(path).features(["dog"])


@pytest.mark.parametrize("layout", ["h5", "npz", "compressed npz"])
def test_only_the_requested_features_are_read(tmp_path, layout):
    path, rows = tmp_path / f"f.{layout.split()[-1]}", [2999, 0, 1024, 1023, 0]
    features = np.arange(3000, dtype=np.float32)[:, None].repeat(4096, axis=1)
    arrays = {"names": np.arange(3000).astype("S"), "features": features}
    if layout == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        (np.savez if layout == "npz" else np.savez_compressed)(path, **arrays)
    assert (ImportedFeatures(path).features([*map(str, rows)]) == features[rows]).all()
    tracemalloc.start()
    ImportedFeatures(path).features(["5"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < features.nbytes / 4


def test_imported_features_in_fortran_order(tmp_path):
    np.savez(tmp_path / "f.npz", names=NAMES, features=np.asfortranarray(TABLE))
    assert ImportedFeatures(tmp_path / "f.npz").features(["cat.png"]).tolist() == [[3, 4]]


def test_a_feature_file_that_changes_while_in_use_is_rejected(tmp_path):
    np.savez(path := tmp_path / "f.npz", names=NAMES, features=TABLE)
    os.utime(path, (0, 0))
    imported = ImportedFeatures(path)
    np.savez(path, names=NAMES[::-1], features=TABLE[::-1])
    with pytest.raises(KrainoError, match="has changed"):
        imported.features(["cat.png"])


def test_images_of_one_name_in_two_directories_never_share_imported_features(tmp_path):
    np.savez(tmp_path / "f.npz", names=["train/1.jpg", "cat.jpg"], features=TABLE)
    with pytest.raises(KrainoError, match="no features for the images test/1.jpg"):
        ImportedFeatures(tmp_path / "f.npz").features(["test/1.jpg"])


def test_a_pickled_feature_file_is_rejected(tmp_path):
    np.savez(tmp_path / "f.npz", names=np.array(NAMES, object), features=TABLE)
    with pytest.raises(KrainoError, match="allow_pickle"):
        ImportedFeatures(tmp_path / "f.npz")


def test_training_on_imported_features_needs_no_images(tmp_path, train_small):
    labels = np.arange(80) % 2
    np.savez(tmp_path / "f.npz", names=[f"i{n}" for n in range(80)], features=np.eye(2)[labels])
    rows = "".join(f"i{n},what is it,{['cat', 'dog'][label]}\n" for n, label in enumerate(labels))
    (tmp_path / "d.csv").write_text(f"image,question,answer\n{rows}")
    settings = {"question_encoder": "bow", "learning_rate": 0.05, "epochs": 6}
    train_small(
        tmp_path / "d.csv", image_features=tmp_path / "f.npz", out=tmp_path / "run", **settings
    )
    run = kraino.load(
        tmp_path / "run", image_features=(tmp_path / "f.npz").rename(tmp_path / "g.npz")
    )
    assert run.ask("i1", "what is it").answer == "dog"
    assert run.ask(np.array([1.0, 0.0]), "what is it").answer == "cat"
