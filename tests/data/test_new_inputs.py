from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

from ensembayes.experiments.data import load_inputs
from ensembayes.experiments.data.tables.columns import columns_named

GREY = (1, 6, 5)
FITTED = partial(columns_named, ["length", "a=b", "soil=clay", "soil=sand"])


def test_files_of_every_kind_come_in_the_order_given(write, pack, digits, tmp_path):
    x = digits["x_train"]
    for index in 0, 1:
        write(f"new/{9 + index}.png", Image.fromarray(x[index]).convert("RGB"))
    write("new/.DS_Store", b"")
    write("new/about.csv", "file,owner\n9.png,ann\n")
    scipy.io.savemat(tmp_path / "d.mat", {"pictures": np.moveaxis(x[8:10], 0, -1)})
    paths = [
        tmp_path / "new",
        write("one.npy", x[2]),
        write("flat.npy", x[3:5].reshape(2, -1) * 1.0),
        write("d.npz", {"x_train": x, "x_test": x[5:6], "y_test": [0]}),
        write("t10k-images-idx3-ubyte.gz", x[6:8]),
        tmp_path / "d.mat",
        Path(pack(write("more/a.bmp", Image.fromarray(x[10])).parent, "zip")),
        write("t.csv", "\n".join(",".join(map(str, row)) for row in ([f"p{i}" for i in range(30)], x[11].flat))),
    ]
    inputs, names = load_inputs(paths, shape=GREY)
    np.testing.assert_array_equal(inputs, x[:, None], strict=True)
    assert [Path(name).name for name in names[:5]] == ["9.png", "10.png", "one.npy[0]", "flat.npy[0]", "flat.npy[1]"]
    assert len(set(names)) == 12


@pytest.mark.parametrize(
    ("stored", "shape", "count"),
    [
        ((7,), (7,), 1),
        ((7,), (1,), 7),
        ((2, 6, 5), (30,), 2),
        ((3, 6, 5), (3, 6, 5), 1),
        ((3, 6, 5), GREY, 3),
        ((9, 8, 3), (3, 6, 5), 1),
        ((9, 8, 7), (3, 6, 5), 9),
        ((2, 9, 8, 3), GREY, 2),
        ((5, 5, 5), (1, 5, 5, 5), 1),
        ((2, 5, 5, 5), (1, 5, 5, 5), 2),
    ],
)
def test_an_array_is_one_example_or_many(write, stored, shape, count):
    inputs, _ = load_inputs([write("x.npy", np.full(stored, 7))], shape=shape)
    np.testing.assert_array_equal(inputs, np.full((count, *shape), 7, np.uint8), strict=True)


def test_colour_turns_grey_by_brightness(write):
    inputs, _ = load_inputs([write("green.png", Image.new("RGB", (9, 9), (0, 200, 0)))], shape=GREY)
    assert np.unique(inputs).tolist() == [117]


def test_columns_are_matched_by_name(write):
    path = write("new.csv", "Soil;extra;A=B;Length\nSAND;p;7;1,5\nclay;q;8;2\n")
    inputs, names = load_inputs([path], shape=(4,), fitted=FITTED)
    assert (inputs.tolist(), names) == ([[1.5, 7, 0, 1], [2, 8, 1, 0]], ["new.csv:2", "new.csv:3"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "length,a=b\n1,2\n", "no column 'soil'"),
        ("t.csv", "length,a=b,soil\n1,2,peat\n", "line 2, column soil: 'peat' is new: use one of clay, sand"),
        ("t.csv", "length,a=b,soil\n,2,clay\n", "line 2, column length has no value"),
        ("x.npy", np.ones((2, 2)), "has shape 2×2, but the model takes examples of shape 4"),
        ("x.npy", np.ones((0, 4)), "holds no examples"),
        ("x.npy", np.full((1, 4), np.inf), "the value inf"),
        ("x.npy", np.ones(4, object), "pickled"),
        ("d.npz", {"a": np.ones(4), "b": np.ones(4)}, r"which array .* \(it has a, b\)"),
        ("a.png", Image.new("L", (2, 2)), "is an image, but the model takes"),
        ("a.docx", b"", "not a kind of file to predict on"),
    ],
)
def test_what_does_not_fit_is_named(write, refused, name, content, message):
    refused(message, load_inputs, [write(name, content)], shape=(4,), fitted=FITTED)


def test_rows_of_the_wrong_length_are_not_taken_for_an_image(write, refused):
    refused("has shape 9×31", load_inputs, [write("x.npy", np.ones((9, 31)))], shape=GREY)
    refused("has 2 columns, but the model takes 30", load_inputs, [write("t.csv", "a,b\n1,2\n")], shape=GREY)


def test_nothing_to_predict_on_is_named(refused, tmp_path):
    refused("nothing to predict on", load_inputs, [], shape=GREY)
    refused("holds nothing to predict on", load_inputs, [tmp_path], shape=GREY)
    refused("gone.png does not exist", load_inputs, [tmp_path / "gone.png"], shape=GREY)
