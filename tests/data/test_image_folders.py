import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ensembayes.experiments.data import limits, load_dataset, load_inputs
from ensembayes.experiments.data.formats import images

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
    assert [str(each.message).rsplit(": ", 1)[1] for each in caught] == ["test/0.png, test/1.png", "train/a/phone.heic"]
    assert len(data.train) == len(data.test) == 2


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


def test_sixteen_bits_keep_their_precision(layout, write):
    write("set/test/a/dim.png", Image.fromarray(GREY.astype(np.uint16)))
    np.testing.assert_allclose(load_dataset(layout("train/a", "train/b")).test.inputs[0, 0], GREY / 257, rtol=1e-6)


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
