import numpy as np
import pytest

from ensembayes.experiments.data import load_dataset

TRAIN = "length,soil,label\n1.5,clay,iris\n2.5,sand,rose\n3.5,clay,iris\n4.5,sand,rose\n"


def test_features_and_categories_are_matched_by_name_across_files(write, tmp_path):
    write("Train.csv", TRAIN)
    write("flowers_test.csv", "LABEL;Soil;Length\nrose;sand;0,5\niris;peat;7\n")
    write("sample_submission.csv", "id,label\n1,iris\n")
    data = load_dataset(tmp_path)
    assert data.feature_names == ["length", "soil=clay", "soil=peat", "soil=sand"]
    assert data.class_names == ["iris", "rose"]
    np.testing.assert_array_equal(data.test.inputs, np.float32([[0.5, 0, 0, 1], [7, 0, 1, 0]]), strict=True)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 1, 0, 1], [1, 0])
    assert data.test.names == ["flowers_test.csv:2", "flowers_test.csv:3"]


def test_a_test_file_without_labels_is_left_out(write, tmp_path):
    expected = load_dataset(write("train.csv", TRAIN))
    write("test.csv", "length,soil\n1,clay\n")
    with pytest.warns(UserWarning, match="left out .*test.csv, which has no labels"):
        assert load_dataset(tmp_path).fingerprint == expected.fingerprint


def test_columns_that_are_no_features_are_left_out_aloud(write):
    rows = "".join(f"{row},name{row}x,,ok,{row / 2},{row // 4}\n" for row in range(8))
    with pytest.warns(UserWarning, match="left out column") as caught:
        data = load_dataset(write("t.csv", "Id,who,blank,note,size,kind\n" + rows), label="KIND")
    assert (data.feature_names, len(caught)) == (["size"], 4)


def test_spellings_of_a_word_are_one_but_short_codes_are_not(write):
    text = "gene,label\nAA,café\nAa,Café.\nAA,cafe\u0301\nAa,tea\nAA,tea\n"
    with pytest.warns(UserWarning, match="read 'Café.' as 'café'"):
        data = load_dataset(write("t.csv", text))
    assert (data.class_names, data.feature_names) == (["café", "tea"], ["gene=AA", "gene=Aa"])


@pytest.mark.parametrize(
    ("labels", "classes"), [(["10", "2.0", "-1", "2"], ["-1", "2", "10"]), (["1", "2", "3", "A"], ["1", "2", "3", "A"])]
)
def test_labels_may_be_numbers_or_a_mix(write, labels, classes):
    path = write("t.csv", "x,y,label\n" + "".join(f"1,2,{label}\n" for label in labels * 2))
    data = load_dataset(path)
    assert (data.class_names, data.feature_names, data.train.inputs.dtype) == (classes, ["x", "y"], np.uint8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRAIN.replace("label", "kind"), "give --label one of length, soil, kind"),
        (TRAIN.replace("soil", "class"), "give --label one of class, label"),
        (TRAIN.replace("2.5", "2.5.1"), "line 3, column length: '2.5.1'"),
        (TRAIN.replace("2.5", "1e60"), "line 3, column length is too large"),
        (TRAIN.replace("2.5,sand,rose", "2.5,sand,"), "line 3, column label has no value"),
        (TRAIN.replace("rose", "iris"), "has only the class iris"),
        ("x,label\n1,1\n2,0.5\n", "line 3, column label: 0.5 is not a class"),
        ("label\niris\nrose\n", "no features beside label"),
    ],
)
def test_a_fault_is_named(write, refused, text, message):
    refused(message, load_dataset, write("t.csv", text))
