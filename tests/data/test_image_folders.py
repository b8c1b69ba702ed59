import os
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from ensembayes.experiments.data import limits, load_dataset, load_inputs
from ensembayes.experiments.data.formats import images
from ensembayes.support import DataWarning

GREY = np.arange(30, dtype=np.uint8).reshape(6, 5) * 8


@pytest.fixture
def folder(write, digits, tmp_path):
    for part in "train", "test":
        for index, (pixels, label) in enumerate(zip(digits[f"x_{part}"], digits[f"y_{part}"], strict=True)):
            write(f"set/{part}/{['ant', 'bee', 'cow'][label]}/{index}.png", Image.fromarray(pixels))
    return tmp_path / "set"


@pytest.fixture
def layout(write, tmp_path):
    def make(*folders, size=(5, 6)):
        for name in folders:
            for index in range(2):
                write(f"set/{name}/{index}.png", Image.new("L", size))
        return tmp_path / "set"

    return make


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [None, "tar", "gztar", "zip"])
def test_folders_and_archives_give_what_arrays_give(folder, write, pack, digits, assert_digits, kind):
    for stray in ".DS_Store", "train/ant/._0.png", "train/ant/Thumbs.db", "__MACOSX/train/a.png", "test/bee/notes.txt":
        write(f"set/{stray}", b"junk")
    data = load_dataset(pack(folder, kind) if kind else folder)
    assert_digits(data)
    assert data.class_names == ["ant", "bee", "cow"]
    assert data.train.names[-1].endswith("train/cow/11.png")
    assert data.fingerprint == load_dataset(write("d.npz", digits)).fingerprint


@pytest.mark.parametrize(
    ("folders", "classes", "sizes"),
    [
        (["a", "b"], ["a", "b"], (2, 2, None)),
        (["bus", "train"], ["bus", "train"], (2, 2, None)),
        (["a/2020", "a/2021", "b"], ["a", "b"], (4, 2, None)),
        (["x/y/Training/a", "x/y/Training/b", "x/y/val/b", "x/y/Testing/a"], ["a", "b"], (4, 2, 2)),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/b"], ["a", "b"], (4, 2, None)),
        (["train/é", "train/z", "test/e\u0301"], ["z", "é"], (4, 2, None)),
    ],
)
def test_the_class_level_is_found(layout, folders, classes, sizes):
    data = load_dataset(layout(*folders))
    assert data.class_names == classes
    assert (len(data.train), len(data.test), data.validation and len(data.validation)) == sizes


def test_what_is_left_out_is_mentioned(layout, write):
    write("set/train/a/phone.heic", b"")
    with pytest.warns(UserWarning, match="left out") as caught:
        data = load_dataset(layout("train/a", "train/b", "test"))
    assert [str(each.message).split(": ")[2] for each in caught] == ["train/a/phone.heic", "test/0.png, test/1.png"]
    assert len(data.train) == len(data.test) == 2


@pytest.mark.parametrize("kind", [None, "tar", "zip"])
def test_a_class_with_nothing_to_read_is_named(layout, write, pack, refused, kind):
    folder = layout("a")
    for name in "cat/1.HEIC", "cat/2020/2.cr2", "dog/.DS_Store", "eel/scan.txt":
        write(f"set/{name}", b"junk")
    (folder / "fox/2020").mkdir(parents=True)
    named = r"cat \(only .cr2, .heic files\), \S*dog \(empty\), \S*eel \(only .txt files\), \S*fox \(empty\): save"
    refused(f"fewer than two classes.*{named}", load_dataset, pack(folder, kind) if kind else folder)
    layout("b")
    with pytest.warns(DataWarning, match=named):
        assert load_dataset(pack(folder, kind) if kind else folder).class_names == ["a", "b"]


def test_files_skipped_in_prediction_are_named(layout, write, refused):
    folder = layout(".")
    for name in "phone.heic", "notes.txt", "raw/1.dng":
        write(f"set/{name}", b"junk")
    with pytest.warns(DataWarning, match=r"raw \(only .dng files\); .*: phone.heic: save"):
        assert len(load_inputs([folder], shape=(1, 6, 5))[0]) == 2
    refused("nothing to predict on.*1.dng: give images in JPEG", load_inputs, [folder / "raw"], shape=(1, 6, 5))


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(GREY)), {"exif": exif}


def with_palette():
    image = Image.fromarray(255 - GREY).convert("P")
    image.putpalette([255 - index for index in range(256) for _ in "rgb"])
    return image, {}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("rgb.BMP", lambda: (Image.fromarray(GREY).convert("RGB"), {})),
        ("deep.png", lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {})),
        ("deep.tif", lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {})),
        ("cmyk.tif", lambda: (Image.fromarray(GREY).convert("CMYK"), {})),
        ("ink.png", lambda: (Image.fromarray(np.dstack([0 * GREY, 255 - GREY])), {})),
        ("palette.png", with_palette),
        ("rotated.png", rotated),
        ("rotated.tif", rotated),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(layout, write, name, make):
    image, options = make()
    write(f"set/test/a/{name}", image, **options)
    data = load_dataset(layout("train/a", "train/b"))
    np.testing.assert_array_equal(data.test.inputs, GREY[None, None], strict=True)


@pytest.mark.parametrize("kind", ["u1.tif", "u2.tif", "f4.tif", "u1.gif", "u1.png"])
def test_no_page_is_dropped_unasked(layout, tmp_path, refused, kind):
    folder, path = layout("train/a", "train/b"), tmp_path / "set" / "test" / "a" / kind
    path.parent.mkdir(parents=True)
    pages = np.stack([GREY, GREY[::-1], 255 - GREY])
    if path.suffix == ".tif":
        scale = {"u1": 1, "u2": 257, "f4": 1 / 255}[path.stem]
        tifffile.imwrite(path, (pages * float(scale)).astype(path.stem), photometric="minisblack")
    else:
        Image.fromarray(GREY).save(path, save_all=True, append_images=list(map(Image.fromarray, pages[1:])))
    refused(f"{kind} has 3 pages: give --pages examples .* --pages first", load_dataset, folder)
    test = load_dataset(folder, pages="examples").test
    assert test.names == [f"{page}test/a/{kind}" for page in ("", "page 2 of ", "page 3 of ")]
    for found in test.inputs, load_inputs([path], shape=(1, 6, 5))[0]:
        np.testing.assert_allclose(found[:, 0], pages, atol=1e-3)
    np.testing.assert_allclose(load_dataset(folder, pages="first").test.inputs[:, 0], pages[:1], atol=1e-3)


def test_a_thumbnail_is_no_page_and_a_volume_is_no_image(tmp_path, refused):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(GREY[::2, ::2], subfiletype=1)
        file.write(GREY)
    np.testing.assert_array_equal(load_inputs([path], shape=(1, 6, 5))[0], GREY[None, None])
    tifffile.imwrite(path, np.zeros((5, 16, 16), "u1"), volumetric=True)
    refused("a volume of 5 slices", load_inputs, [path], shape=(1, 6, 5))


def test_sixteen_bits_keep_their_precision(layout, write):
    write("set/test/a/dim.png", Image.fromarray(GREY.astype(np.uint16)))
    np.testing.assert_allclose(load_dataset(layout("train/a", "train/b")).test.inputs[0, 0], GREY / 257, rtol=1e-6)


def save_deep(path, values, orientation=1, **options):
    """`[H, W, C]`. PNG and PPM are written here, and so not by the library that reads them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (height, width, bands), big = values.shape, values.astype(">u2")
    if path.suffix == ".ppm":
        path.write_bytes(f"P6\n# raw\n{width} {height}\n65535\n".encode() + big.tobytes())
    elif path.suffix == ".png":
        exif = Image.Exif()
        exif[0x0112] = orientation
        chunks = [
            b"IHDR" + struct.pack(">IIBBxxx", width, height, 16, {2: 4, 3: 2, 4: 6}[bands]),
            b"eXIf" + exif.tobytes()[6:],
            b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in big)),
            b"IEND",
        ]
        framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    else:
        options = {
            "photometric": "rgb" if bands > 2 else "minisblack",
            "extrasamples": [2] * (bands % 2 == 0),
        } | options
        values = np.moveaxis(values, -1, 0) if options.get("planarconfig") == "separate" else values
        tifffile.imwrite(path, values.squeeze(), extratags=[(0x0112, "H", 1, orientation, True)], **options)
    return path


TWELVE_BITS = np.random.default_rng(0).integers(4096, size=(6, 5, 3), dtype=np.uint16)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "bands", "options"),
    [
        *((suffix, bands, {}) for suffix in ("png", "tif") for bands in (2, 3, 4)),
        ("ppm", 3, {}),
        ("tif", 3, {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("tif", 4, {"compression": "zlib", "planarconfig": "separate", "tile": (16, 16), "bigtiff": True}),
        ("tif", 3, {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0, 0]}),
    ],
)
def test_deep_colour_keeps_its_precision_beside_eight_bits(layout, write, tmp_path, suffix, bands, options):
    colours = TWELVE_BITS[..., : 1 if bands == 2 else 3]
    alpha = np.full((6, 5, 1), 65535, np.uint16)
    alpha[0] = 65535 // 5 if bands % 2 == 0 else 65535
    deep = save_deep(tmp_path / f"set/test/a/deep.{suffix}", np.dstack([colours, alpha])[..., :bands], **options)
    write("set/test/b/plain.png", Image.fromarray(GREY))
    found = load_dataset(layout("train/a", "train/b")).test.inputs
    expected = colours / 257 * (alpha / 65535) + 255 * (1 - alpha / 65535)
    np.testing.assert_allclose(found[0], expected.transpose(2, 0, 1), atol=1e-4)
    assert (found[1] == GREY).all()
    np.testing.assert_allclose(load_inputs([deep], shape=found.shape[1:])[0][0], found[0], atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "bands", "white"), [("f4", 1, 1), ("f8", 3, 1), ("f2", 4, 1), ("f4", 1, 255), ("i4", 3, 65535)]
)
def test_files_of_floats_share_one_scale_with_the_rest(layout, tmp_path, dtype, bands, white):
    shares = [0.005, 0.5, 1.1]
    for index, share in enumerate(shares):
        values = np.dstack([GREY / 255 * share * white] * 3 + [np.full((6, 5), white)])[..., :bands]
        save_deep(tmp_path / f"set/test/a/{index}.tif", values.astype(dtype), compression="lzw")
    found = load_dataset(layout("train/a", "train/b")).test.inputs
    np.testing.assert_allclose(found[:, 0], np.multiply.outer(shares, GREY), rtol=2e-3, atol=0.005)


def test_floats_on_two_scales_and_too_many_bands_are_named(tmp_path, refused):
    files = [save_deep(tmp_path / f"{n}.tif", np.full((6, 5, 1), peak, "f4")) for n, peak in enumerate([90, 0.9, 200])]
    with pytest.warns(DataWarning, match="1.tif nearly black"):
        load_inputs(files, shape=(1, 6, 5))
    save_deep(files[0], np.ones((6, 5, 5), "u2"), photometric="minisblack", planarconfig="contig", extrasamples=[0] * 4)
    refused("0.tif .* 5 bands", load_inputs, files, shape=(1, 6, 5))


# By EXIF's table of the sides that a file's first row and first column show.
STORED = [GREY, GREY[:, ::-1], GREY[::-1, ::-1], GREY[::-1]]
STORED += [GREY.T, GREY.T[::-1], GREY.T[::-1, ::-1], GREY.T[:, ::-1]]


@pytest.mark.parametrize(
    ("suffix", "depth", "options"),
    [
        ("tif", 8, {}),
        ("tif", 8, {"compression": "tiff_lzw"}),
        ("tif", 16, {"compression": "zlib"}),
        ("tif", 32, {}),
        ("png", 8, {}),
        ("png", 16, {}),
        ("jpg", 8, {"quality": 100}),
        ("webp", 8, {"lossless": True}),
    ],
)
def test_an_orientation_is_applied_once(write, tmp_path, suffix, depth, options):
    for orientation, stored in enumerate(STORED, 1):
        for name in (f"{orientation}/{label}/{index}.{suffix}" for label in "ab" for index in range(2)):
            if depth == 8:
                exif = Image.Exif()
                exif[0x0112] = orientation
                write(name, Image.fromarray(stored), exif=exif, **options)
            else:
                values = (
                    np.dstack([stored] * 3) * np.uint16(257) if depth == 16 else stored[..., None] / np.float32(255)
                )
                save_deep(tmp_path / name, values, orientation, **options)
        found = load_dataset(tmp_path / str(orientation)).test.inputs[0, 0]
        np.testing.assert_allclose(found, GREY.astype(float), atol=2, err_msg=f"orientation {orientation}")


@pytest.mark.parametrize(
    ("size", "image_size", "shape"),
    [((5, 6), None, (3, 6, 5)), ((200, 100), None, (3, 32, 64)), ((5, 6), 9, (3, 9, 9))],
)
def test_mixed_images_get_one_shape_in_training_and_prediction(layout, write, size, image_size, shape):
    noise = np.random.default_rng(0).integers(256, size=(90, 70, 3), dtype=np.uint8)
    odd = write("set/test/a/odd.jpg", Image.fromarray(noise))
    write("set/train/a/red.png", Image.new("RGB", (300, 2), "red"))
    data = load_dataset(layout("train/a", "train/b", size=size), image_size=image_size)
    assert data.train.inputs.shape == (5, *shape)
    assert data.train.inputs[2].mean(axis=(1, 2)).tolist() == [255, 0, 0]
    np.testing.assert_array_equal(load_inputs([odd], shape=shape)[0], data.test.inputs, strict=True)


def test_arrays_are_resized_as_files_are(folder, write, digits):
    files, arrays = (load_dataset(source, image_size=8) for source in (folder, write("d.npz", digits)))
    assert (files.fingerprint, arrays.test.inputs.shape) == (arrays.fingerprint, (6, 1, 8, 8))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a"], "all its images in one folder"),
        (["train", "test"], "no train folder with classes"),
        (["val/a", "val/b", "test/a", "test/b"], "no train folder with classes"),
        (["train/a", "test/a"], "only the class a"),
        (["train/a", "train/b", "test/c"], r"the test folder .* no training example \(c\)"),
        (["train/a", "train/b", "val/a", "valid/a"], r"more than one validation folder \(val, valid\)"),
    ],
)
def test_a_faulty_layout_is_named(layout, refused, folders, message):
    refused(message, load_dataset, layout(*folders))


@pytest.mark.parametrize("keep", [0, 20, 60])
def test_an_unreadable_image_is_named(folder, refused, keep):
    image = folder / "test/bee/2.png"
    image.write_bytes(image.read_bytes()[:keep])
    refused("test/bee/2.png cannot be read as an image .*: replace or remove it", load_dataset, folder)


@pytest.mark.parametrize(("kind", "keep"), [("zip", 900), ("gztar", 900), ("gztar", -4), ("tar", 3 * 3072), ("tar", 0)])
def test_a_cut_archive_is_named(folder, pack, refused, kind, keep):
    archive = Path(pack(folder, kind))
    archive.write_bytes(archive.read_bytes()[:keep])
    refused(f"{archive.name} cannot be read as a .* archive", load_dataset, archive)


def test_a_zip_with_backslashes_is_read_and_not_unpacked(folder, tmp_path, assert_digits):
    with zipfile.ZipFile(tmp_path / "windows.zip", "w") as archive:
        for file in folder.rglob("*.png"):
            archive.writestr("\\".join(["..", *file.relative_to(folder).parts]), file.read_bytes())
    before = set(tmp_path.rglob("*"))
    assert_digits(load_dataset(tmp_path / "windows.zip"))
    assert set(tmp_path.rglob("*")) == before


def test_links_are_followed_without_going_round(folder, tmp_path, pack, assert_digits, refused):
    os.link(folder / "test/cow/5.png", folder / "test/cow/6.png")
    assert len(load_dataset(pack(folder, "gztar")).test) == 7
    (folder / "test/cow/6.png").unlink()
    (folder / "train/cow").rename(tmp_path / "elsewhere")
    (folder / "train/cow").symlink_to(tmp_path / "elsewhere")
    (folder / "train/ant/up").symlink_to(folder)
    assert_digits(load_dataset(folder))
    refused("is a symbolic link", load_dataset, pack(folder, "tar"))
    (folder / "train/ant/gone.png").symlink_to(tmp_path / "gone")
    refused("gone.png is a link to nothing", load_dataset, folder)


@pytest.mark.parametrize(
    ("limit", "kind", "message"),
    [
        ("MAX_IMAGE_PIXELS", None, "5×6 is over the limit of 17 pixels"),
        ("MAX_FILES", None, "more than 17 files"),
        ("MAX_BYTES", None, "18 images of 6×5 .* lower --image-size"),
        ("MAX_BYTES", "zip", "data.zip, unpacked, would take"),
        ("MAX_BYTES", "gztar", "data.tar.gz, unpacked, would take"),
    ],
)
def test_what_is_past_a_limit_is_refused(folder, pack, refused, monkeypatch, limit, kind, message):
    monkeypatch.setattr(limits, limit, 17)
    refused(message, load_dataset, pack(folder, kind) if kind else folder)


def test_only_long_reads_show_progress(folder, capsys, monkeypatch):
    load_dataset(folder)
    monkeypatch.setattr(images, "_LONG_READ_FILES", 10)
    load_dataset(folder, progress=False)
    assert capsys.readouterr().err == ""
    load_dataset(folder)
    assert "image 1/18" in capsys.readouterr().err


def test_an_empty_folder_and_a_needless_label_are_named(folder, refused, tmp_path):
    refused("leave out --label", load_dataset, folder, label="kind")
    (tmp_path / "empty").mkdir()
    refused("empty holds no files", load_dataset, tmp_path / "empty")
