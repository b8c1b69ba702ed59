import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from ensembayes.experiments.data import limits, load_dataset

Y = np.array([0, 1] * 5)


@pytest.mark.parametrize(
    "keys",
    [
        "X_train y_train X_test y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "Xtr Ytr Xte Yte",
        "data targets test_data test_targets",
    ],
)
def test_arrays_go_by_their_usual_names(write, digits, assert_digits, keys):
    assert_digits(load_dataset(write("d.npz", dict(zip(keys.split(), digits.values(), strict=True)))))


@pytest.mark.parametrize(
    ("encode", "classes"),
    [
        (lambda y: y + 1, ["1", "2", "3"]),
        (lambda y: y[:, None] * 5.0, ["0", "5", "10"]),
        (lambda y: y[None] - 1, ["-1", "0", "1"]),
        (lambda y: np.eye(3)[y], ["0", "1", "2"]),
        (lambda y: 2 * np.eye(3)[y].T - 1, ["0", "1", "2"]),
        (lambda y: np.array(["c2", "c10", "d"])[y], ["c2", "c10", "d"]),
        (lambda y: np.array([b"a", b"b", b"c"])[y], ["a", "b", "c"]),
    ],
)
def test_labels_count_from_zero_however_they_are_stored(write, digits, assert_digits, encode, classes):
    data = load_dataset(write("d.npz", digits | {key: encode(digits[key]) for key in ("y_train", "y_test")}))
    assert_digits(data)
    assert data.class_names == classes


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ((), lambda x: x[:, None]),
        ((7,), lambda x: x),
        ((3, 6, 5), lambda x: x),
        ((6, 5, 3), lambda x: x.transpose(0, 3, 1, 2)),
        ((6, 5, 1), lambda x: x.transpose(0, 3, 1, 2)),
        ((5, 6, 7), lambda x: x[:, None]),
        ((1, 5, 6, 7), lambda x: x),
        ((5, 6, 7, 1), lambda x: x[:, None, ..., 0]),
    ],
)
def test_channels_come_first(write, stored, expected):
    x = np.random.default_rng(0).normal(size=(10, *stored))
    data = load_dataset(write("d.npz", {"x": x, "y": Y, "x_test": x, "y_test": Y}))
    np.testing.assert_array_equal(data.train.inputs, expected(x).astype(np.float32), strict=True)


@pytest.mark.parametrize(("value", "dtype"), [(255, np.uint8), (256, np.float32), (-1, np.float32), (0.5, np.float32)])
def test_all_parts_are_bytes_only_if_nothing_is_lost(write, value, dtype):
    data = load_dataset(write("d.npz", {"x": np.ones((10, 2)), "y": Y, "x_test": [[0, value]], "y_test": [1]}))
    assert (data.train.inputs.dtype, data.test.inputs.dtype, data.test.inputs[0, 1]) == (dtype, dtype, value)


def test_a_matlab_file_with_examples_last_names_and_a_validation_part(tmp_path, digits, assert_digits):
    arrays = {key: np.moveaxis(value, 0, -1) * 1.0 if "x" in key else value + 1 for key, value in digits.items()}
    arrays |= {"val_data": np.zeros((6, 5, 2)), "val_labels": [3, 1], "classnames": np.array(["z", "yy", "x"], object)}
    scipy.io.savemat(tmp_path / "d.mat", arrays, do_compression=True)
    data = load_dataset(tmp_path)
    assert_digits(data)
    assert (data.class_names, data.validation.labels.tolist()) == (["z", "yy", "x"], [2, 0])


def test_a_matlab_file_with_sparse_rows_and_text_labels(tmp_path):
    labels = np.array(["cat", "horse"], object)[Y]
    scipy.io.savemat(tmp_path / "d.mat", {"fea": scipy.sparse.csc_matrix(np.eye(10, 12)), "gnd": labels})
    data = load_dataset(tmp_path / "d.mat")
    assert data.class_names == ["cat", "horse"]
    np.testing.assert_array_equal(data.train.inputs.argmax(axis=1) % 2, data.train.labels)


@pytest.mark.parametrize(("labels", "expected"), [(Y * 2, ["a", "c"]), (Y * 2 + 1, ["a", "c"]), (Y + 2, ["b", "c"])])
def test_class_names_may_cover_classes_that_are_absent(write, labels, expected):
    assert load_dataset(write("d.npz", {"x": Y, "y": labels, "class_names": list("abc")})).class_names == expected


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"class_names": list("abcde"), "y": Y + 1}, "5 class names do not fit"),
        ({"class_names": np.array(["a", "b"], object)}, "keep their numbers, as .* pickled"),
        ({"x_test": Y}, "left out x_test"),
        ({"y": [*Y[:-1], 7]}, "one example, which go untested: 7"),
    ],
)
def test_what_cannot_be_used_is_mentioned(write, extra, message):
    with pytest.warns(UserWarning, match=message):
        assert all(map(str.isdigit, load_dataset(write("d.npz", {"x": Y, "y": Y} | extra)).class_names))


def test_a_label_names_the_array(write):
    path = write("d.npz", {"x": Y, "y": Y, "coarse_labels": Y + 5})
    assert load_dataset(path, label="coarse_labels").class_names == ["5", "6"]


def test_the_held_out_part_is_stratified_shuffled_and_fixed(write):
    labels = np.repeat([0, 1, 2], [40, 8, 2])
    data = load_dataset(write("d.npz", {"x": np.arange(50), "y": labels}), test_fraction=0.25)
    train, test = data.train.inputs[:, 0], data.test.inputs[:, 0]
    assert np.bincount(data.test.labels).tolist() == [10, 2, 1]
    assert sorted([*train, *test]) == list(range(50))
    np.testing.assert_array_equal(data.train.labels, labels[train])
    assert data.test.names == [f"example {row}" for row in test]
    # Saved runs rely on this split.
    assert test.tolist() == [1, 2, 3, 11, 13, 15, 18, 20, 21, 32, 41, 46, 48]


def test_the_fingerprint_follows_the_content_alone(write, digits):
    def fingerprint(**changes):
        return load_dataset(write("d.npz", digits | changes)).fingerprint

    changed = digits["x_test"].copy()
    changed[-1, -1, -1] ^= 1
    assert fingerprint() == fingerprint(x_train=np.asfortranarray(digits["x_train"] * 1.0), class_names=list("abc"))
    assert len({fingerprint(), fingerprint(x_test=changed), fingerprint(y_test=digits["y_test"][::-1])}) == 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((9, 10))}, "x in .*d.npz has 9 examples, but y in .* has 10 labels"),
        ({"x": np.ones((0, 3))}, "holds no examples"),
        ({"x": np.where(np.arange(20).reshape(10, 2) == 7, np.nan, 1)}, r"the value nan at \[3, 1\]"),
        ({"x": Y * 1e60}, "not a finite float32"),
        ({"x": Y * 1j}, "holds complex128 values"),
        ({"x": np.ones((10, 2, 5, 5, 5))}, "voxels with one channel"),
        ({"x": Y.astype(object)}, "pickled Python objects"),
        ({"data": Y}, "both x and data"),
        ({"y": Y * 0}, "only the class 0"),
        ({"y": Y / 2}, "the label 0.5 at index 1"),
        ({"y": np.where(Y, np.nan, 0)}, "the label nan"),
        ({"y": np.ones((10, 2))}, "row 0 is not one-hot"),
        ({"y": np.ones((10, 2, 2))}, "save one label for each example"),
        ({"y": np.array(["a", ""])[Y]}, "no label at index 1"),
        ({"y": np.arange(10)}, "one example of each class"),
        ({"y_test": Y}, r"lacks an array of examples \(it has x, y, y_test\)"),
        ({"x_test": Y, "y_test": Y + 1}, r"classes with no training example \(2\)"),
        ({"x_test": np.ones((10, 3)), "y_test": Y}, "have shape 3, but those in .* have 1"),
    ],
)
def test_faulty_arrays_are_named(write, refused, arrays, message):
    refused(message, load_dataset, write("d.npz", {"x": Y, "y": Y} | arrays))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_fraction": 1}, "--test-fraction"),
        ({"test_fraction": float("nan")}, "--test-fraction"),
        ({"image_size": 0}, "--image-size must be"),
        ({"image_size": 8}, "not images: leave out --image-size"),
        ({"label": "kind"}, "lacks an array of labels called kind"),
    ],
)
def test_options_that_do_not_fit_are_named(write, refused, options, message):
    refused(message, load_dataset, write("d.npz", {"x": Y, "y": Y}), **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.mat", b"MATLAB 7.3 MAT-file".ljust(600), "v7.3 .* '-v7'"),
        ("d.mat", b"", "cannot be read as a MATLAB file"),
        ("d.npz", b"<html>", "cannot be read as an npz file"),
        ("d.npy", Y, "holds one array"),
        ("d.pkl", b"", "is a pickle"),
        ("d.h5", b"", "not a kind of data"),
    ],
)
def test_other_files_are_named(write, refused, name, content, message):
    refused(f"{name} .*{message}", load_dataset, write(name, content))


def test_damage_inside_a_file_is_named(write, refused, digits, tmp_path):
    content = bytearray(write("d.npz", digits).read_bytes())
    content[300] ^= 1
    refused("x_train in .*d.npz cannot be read .*CRC", load_dataset, write("d.npz", content))
    scipy.io.savemat(tmp_path / "d.mat", digits)
    refused("d.mat cannot be read", load_dataset, write("d.mat", (tmp_path / "d.mat").read_bytes()[:-9]))
    refused(r"several data files \(d.mat, d.npz\)", load_dataset, tmp_path)


def test_sizes_are_refused_by_their_headers(write, refused, tmp_path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**20, 2**20)})
    with zipfile.ZipFile(write("d.npz", {"y": Y}), "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    refused("x in .* would take 8,192.0 GiB, and the limit is 4", load_dataset, tmp_path / "d.npz")
    scipy.io.savemat(tmp_path / "d.mat", {"x": scipy.sparse.csc_matrix((2**30, 10)), "y": Y})
    refused("x in .* would take 80.0 GiB", load_dataset, tmp_path / "d.mat")
    monkeypatch.setattr(limits, "MAX_CLASSES", 1)
    refused("2 classes, and the limit is 1", load_dataset, write("d.npz", {"x": Y, "y": Y}))


def test_the_readers_do_not_load_torch(write, digits):
    script = "import sys, ensembayes.experiments.data as d; d.load_dataset(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, write("d.npz", digits)], text=True).split()
    assert "PIL" in loaded
    assert "torch" not in loaded
