import gzip
import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from gradrail.trainer.data import archives
from gradrail.trainer.data.labels import NoLabels
from gradrail.trainer.errors import InputError
from tests.support.data import idx, light_and_dark, noise, picture, read, write_zip

IMAGES, LABELS = noise(10, 6, 5), np.arange(10, dtype=np.uint8) % 2
RANDOM = np.random.default_rng(0)


@pytest.fixture
def folder(tmp_path):
    """Reads a zip of these files, which come first, and of eight black images."""

    def read_with(files, **options):
        black = {f"z/{n}.png": picture(np.zeros((8, 8), np.uint8)) for n in range(8)}
        return read(write_zip(tmp_path / "photos.zip", files | black), **options)

    return read_with


def saved(save, *arrays, **named):
    content = io.BytesIO()
    save(content, *arrays, **named)
    return content.getvalue()


def palette_image(**options):
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return picture(image, **options)


@pytest.mark.parametrize(
    ("name", "content", "colour"),
    [
        ("a.PNG", picture(Image.new("RGB", (30, 11), (200, 100, 50))), (200, 100, 50)),
        ("a.JPG", picture(Image.new("RGB", (90, 70), (200, 100, 50)), "JPEG"), (200, 100, 50)),
        ("a.jpeg", picture(Image.new("CMYK", (8, 8), (55, 155, 205, 0)), "JPEG"), (200, 100, 50)),
        ("a.WebP", picture(Image.new("RGB", (8, 8), (9, 8, 7)), "WEBP", lossless=True), (9, 8, 7)),
        ("misnamed.jpg", picture(Image.new("L", (3, 3), 77)), (77, 77, 77)),
        ("palette.png", palette_image(), (200, 100, 50)),
        ("clear palette.png", palette_image(transparency=1), (255, 255, 255)),
        ("alpha.png", picture(Image.new("RGBA", (8, 8), (0, 0, 255, 128))), (127, 127, 255)),
        ("grey alpha.png", picture(Image.new("LA", (8, 8), (0, 0))), (255, 255, 255)),
        ("deep.png", picture(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("bits.png", picture(Image.new("1", (8, 8), 1)), (255, 255, 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_picture_of_any_mode_and_size_keeps_its_colour(folder, name, content, colour):
    data = folder({name: content}, channels=3)
    assert data.examples.shape == (9, 8, 8, 3)
    np.testing.assert_allclose(data.examples[0], np.broadcast_to(colour, (8, 8, 3)), atol=2)


def test_images_are_grey_only_if_all_are(folder):
    assert folder({}).shape == (8, 8, 1)
    assert folder({"a.png": palette_image()}).shape == (8, 8, 3)


def test_images_that_are_all_16_bit_keep_their_depth_and_range(tmp_path):
    files = {f"{n}.png": picture(np.full((6, 6), 500 * n + 1, np.uint16)) for n in range(8)}
    data = read(write_zip(tmp_path / "scans.zip", files), size=4)
    assert data.examples[:, 0, 0, 0].tolist() == [500 * n + 1 for n in range(8)]
    assert data.encoding.white == 3501


def test_a_photo_is_turned_as_its_exif_says(tmp_path):
    upright, exif = np.zeros((32, 16), np.uint8), Image.Exif()
    upright[:16], exif[ExifTags.Base.Orientation] = 255, 6
    files = {f"{n}.jpg": picture(np.rot90(upright), "JPEG", exif=exif) for n in range(8)}
    found = read(write_zip(tmp_path / "phone.zip", files)).examples[0, ..., 0]
    np.testing.assert_allclose(found, upright, atol=3)


def test_a_centre_crop_cuts_the_sides_off_and_no_crop_squeezes_them_in(folder):
    wide = np.full((8, 24), 255, np.uint8)
    wide[:, 8:16] = 0
    files = {"a.png": picture(wide)}
    assert folder(files).examples[0].max() == 0
    assert folder(files, crop="none").examples[0, 0, [0, 4, 7], 0].tolist() == [255, 0, 255]


def test_flips_and_random_crops_give_mirrored_and_shifted_windows(tmp_path):
    image = noise(9, 9)
    path = write_zip(tmp_path / "same.zip", {f"{n}.png": picture(image) for n in range(8)})
    data = read(path, size=8, crop="random", flip=True)
    windows = [image[top : top + 8, left : left + 8] for top in (0, 1) for left in (0, 1)]
    expected = {view.tobytes() for window in windows for view in (window, window[:, ::-1])}
    assert {seen.tobytes() for seen in data.take(np.zeros(200, int), RANDOM)} == expected


def test_large_images_shrink_to_64_and_keep_their_shape_if_they_share_one(tmp_path):
    files = {f"{n}.png": picture(Image.new("L", (200, 100))) for n in range(8)}
    assert read(write_zip(tmp_path / "same.zip", files)).shape == (32, 64, 1)
    files["other.png"] = picture(Image.new("L", (90, 300)))
    assert read(write_zip(tmp_path / "mixed.zip", files)).shape == (64, 64, 1)


@pytest.mark.parametrize("above", ["", "pets/", "pets/train/", "pets\\"])
def test_classes_are_sub_folders_whatever_is_above_them_and_litter_is_ignored(tmp_path, above):
    files = {above + name: content for name, content in light_and_dark().items()}
    litter = ("__MACOSX/dark/._00.png", "dark/.DS_Store", "dark/._01.png", "Thumbs.db", "README")
    path = write_zip(tmp_path / "pets.zip", files | dict.fromkeys(litter, b"\0\5"))
    data = read(path, conditional=True)
    assert data.encoding.classes == {"dark": 12, "light": 12}
    np.testing.assert_array_equal(data.labels, data.examples.mean(axis=(1, 2, 3)) > 128)


def test_train_and_test_folders_are_not_classes(tmp_path):
    named = enumerate(light_and_dark().items())
    files = {f"{'train' if n % 2 else 'Test'}/{name}": content for n, (name, content) in named}
    classes = read(write_zip(tmp_path / "pets.zip", files), conditional=True).encoding.classes
    assert classes == {"dark": 12, "light": 12}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", saved(np.save, IMAGES)),
        ("a.NPY", saved(np.save, np.asfortranarray(IMAGES[..., None].astype(">f8")))),
        ("channels first.npy", saved(np.save, IMAGES[:, None])),
        ("a.npz", saved(np.savez_compressed, IMAGES, LABELS)),
        ("keras.npz", saved(np.savez, x_test=IMAGES[:2], x_train=IMAGES, y_train=LABELS)),
        ("t10k-images-idx3-ubyte", idx(IMAGES)),
        ("t10k-images-idx3-ubyte.gz", gzip.compress(idx(IMAGES))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_array_files_give_the_same_images(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    data = read(tmp_path / name, kind="images")
    np.testing.assert_array_equal(data.examples, IMAGES[..., None])
    assert (data.encoding.black, data.encoding.white) == (IMAGES.min(), IMAGES.max())


def test_a_folder_as_mnist_is_published_gives_its_training_images_with_their_labels(tmp_path):
    files = {
        f"mnist/{part}-{name}-ubyte.gz": gzip.compress(idx(array[:count]))
        for part, count in (("t10k", 9), ("train", 10))
        for name, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS))
    }
    data = read(write_zip(tmp_path / "mnist.zip", files), conditional=True)
    np.testing.assert_array_equal(data.examples[..., 0], IMAGES)
    np.testing.assert_array_equal(data.labels, LABELS)


def test_arrays_are_resized_in_their_own_units_and_one_hot_labels_are_understood(tmp_path):
    levels = np.linspace(-1, 1, 10, dtype=np.float32)
    images = np.broadcast_to(levels[:, None, None, None], (10, 6, 6, 3))
    np.savez(tmp_path / "a.npz", x=images, y=np.eye(2)[LABELS])
    data = read(tmp_path / "a.npz", size=[3, 4], channels=1, conditional=True)
    assert data.shape == (3, 4, 1)
    np.testing.assert_allclose(data.examples[:, 1, 1, 0], levels, atol=1e-6)
    np.testing.assert_array_equal(data.labels, LABELS)


def test_rows_of_numbers_are_points_that_the_networks_see_standardised(tmp_path):
    np.save(tmp_path / "a.npy", RANDOM.normal([5, -300, 7], [0.1, 40, 0], (200, 3)))
    data = read(tmp_path / "a.npy", kind="points")
    seen = data.encoding.encode(data.examples, RANDOM)
    np.testing.assert_allclose([seen.mean(0), seen.std(0)], [[0, 0, 0], [1, 1, 0]], atol=1e-4)


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 0, 0, 0, 0)
    small = picture(noise(4, 4))
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a/cut.png", picture(noise(40, 40))[:300], "a/cut.png is a corrupt image"),
        ("a/cut.jpg", picture(noise(80, 80), "JPEG")[:900], "a/cut.jpg is a corrupt image"),
        ("a/page.jpg", b"<html>", "a/page.jpg is not a PNG, JPEG"),
        ("a/none.png", b"", "a/none.png is empty"),
        ("a/vast.png", huge_png(), "a/vast.png has more than the limit of 128,000,000 pixels"),
        ("a/phone.HEIC", b"x", "a/phone.HEIC in photos.zip is in a format that is not read"),
        ("../up.png", picture(noise(8, 8)), "leads out of the archive"),
        ("/etc/up.png", picture(noise(8, 8)), "leads out of the archive"),
        ("a\\..\\..\\up.png", picture(noise(8, 8)), "leads out of the archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_in_an_archive_is_named(folder, name, content, message):
    with pytest.raises(InputError, match=message):
        folder({name: content})


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.zip", b"", {}, "a.zip is empty"),
        ("a.zip", b"half a download", {}, "a.zip is damaged or cut short"),
        ("a.png", picture(noise(8, 8)), {}, "a.png is a single picture"),
        ("a.npy", saved(np.save, IMAGES)[:-5], {}, "a.npy is damaged or cut short"),
        ("a.npy", saved(np.save, np.array([Trap()])), {}, "a.npy holds pickled"),
        ("a.npz", saved(np.savez, x=np.array([[Trap()] * 2])), {}, "x.npy holds pickled"),
        (
            "a.npy",
            saved(np.save, IMAGES * np.where(LABELS, np.nan, 1)[:, None, None]),
            {},
            "example 1",
        ),
        ("a.npy", saved(np.save, IMAGES[:3]), {}, "only 3 examples"),
        ("a.npy", saved(np.save, IMAGES * 0), {}, "Every pixel of a.npy is 0"),
        (
            "a.npy",
            saved(np.save, np.zeros((9, 2, 2, 2, 2))),
            {},
            r"has the shape \(9, 2, 2, 2, 2\)",
        ),
        ("a.npy", saved(np.save, np.array(["a"] * 9)), {}, "not real numbers"),
        ("a.npy", saved(np.save, IMAGES), {"conditional": True}, "has no labels"),
        ("a.npz", saved(np.savez, a=IMAGES, b=IMAGES), {}, "which of a, b .* `data.feature`"),
        ("a.npz", saved(np.savez, a=IMAGES, cls=LABELS), {"label": "clss"}, "Did you mean `cls`"),
        ("a-ubyte", idx(IMAGES)[:-1], {}, "has 316 bytes, and this has 315"),
        ("a-ubyte.gz", gzip.compress(idx(IMAGES))[:-20], {}, "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, options, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, **options)


@pytest.mark.parametrize(("other", "error"), [("z/a.png", NoLabels), ("y/a.png", InputError)])
def test_a_conditional_job_names_the_picture_that_has_no_class(folder, other, error):
    with pytest.raises(InputError, match=r"loose\.png in photos\.zip is in no class's") as raised:
        folder(dict.fromkeys(["loose.png", other], picture(noise(8, 8))), conditional=True)
    assert raised.type is error  # a custom task goes on after `NoLabels`


def test_archives_cannot_expand_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 2**20)
    blank = idx(np.zeros((100, 200, 200), np.uint8))
    (tmp_path / "a.gz").write_bytes(gzip.compress(blank))
    for path in (tmp_path / "a.gz", write_zip(tmp_path / "a.zip", {"a.png": blank})):
        with pytest.raises(
            InputError, match=r"expands to more than 1 MiB\. The limit is 200 times"
        ):
            read(path)
    with pytest.raises(InputError, match="method other than deflate"):
        read(write_zip(tmp_path / "b.zip", {"a.png": b"x"}, zipfile.ZIP_BZIP2))


def test_a_member_that_lies_about_its_size_is_not_inflated(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"a.png": bytes(10**7)})
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 10**7), struct.pack("<I", 10)))
    with pytest.raises(InputError, match=r"a\.png in a\.zip is damaged"):
        read(path)
