"""Images in a folder for each class, with or without folders for training, test and validation above them."""

from collections import defaultdict

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ..dataset import Found, Part
from ..files import File
from ..messages import listing
from ..part_names import part_named
from .images import is_image, read_images, usual_size

_NOTES = {".txt", ".md", ".csv", ".json", ".xml", ".html", ".pdf", ".db", ".ini"}
_Folders = dict[str, list[File]]


def holds_class_folders(files: list[File]) -> bool:
    return len({file.parts[:-1] for file in files if is_image(file)} - {()}) > 1


def read_class_folders(files: list[File], where: str, image_size: int | None, progress: bool) -> Found:
    parts = _find_parts([file for file in files if is_image(file)], where)
    chosen = {key: [file for members in classes.values() for file in members] for key, classes in parts.items()}
    everything = [file for members in chosen.values() for file in members]
    _warn_of_the_rest(files, everything, where)

    size = usual_size(chosen["train"]) if image_size is None else (image_size, image_size)
    images = read_images(everything, size, progress)
    # By the pixels and not by the mode, since many tools save grey images as RGB.
    if all((image == image[0]).all() for image in images):
        images = images[:, :1]

    found, start = {}, 0
    for key, classes in parts.items():
        labels = np.array([name for name, members in classes.items() for _ in members])
        origin = where if len(parts) == 1 else f"the {key} folder of {where}"
        names = ["/".join(file.parts) for file in chosen[key]]
        found[key] = Part(images[start : start + len(labels)], labels, origin, origin, names)
        start += len(labels)
    return Found(found)


def _find_parts(images: list[File], where: str) -> dict[str, _Folders]:
    folders, depth = _branches(images, 0)
    named = {name: part for name in folders if (part := part_named(name))}
    training = [name for name, part in named.items() if part == "train"]
    # Among vehicles, "train" is a class. It is a part if it holds classes, or has only other parts beside it.
    holds_classes = any(len(_branches(folders[name], depth + 1)[0]) > 1 for name in training)
    if not holds_classes and len(named) < len(folders):
        return {"train": folders}

    parts: dict[str, _Folders] = {}
    for name, part in named.items():
        classes, _ = _branches(folders[name], depth + 1)
        if part in parts:
            twins = [other for other in named if named[other] == part]
            raise InputError(f"{where} has more than one {part} folder ({listing(twins)}): keep one")
        if classes:
            parts[part] = classes
    if "train" not in parts:
        raise InputError(f"{where} has no train folder with classes in it: put images in train/CLASS, test/CLASS")
    return parts


def _subfolders(images: list[File], depth: int) -> _Folders:
    folders = defaultdict(list)
    for file in images:
        if len(file.parts) > depth + 1:
            folders[file.parts[depth]].append(file)
    return dict(folders)


def _branches(images: list[File], depth: int) -> tuple[_Folders, int]:
    """The folders at the first depth with several, since archives often wrap everything in a folder or two."""
    folders = _subfolders(images, depth)
    while len(folders) == 1 and (deeper := _subfolders(images, depth + 1)):
        folders, depth = deeper, depth + 1
    return folders, depth


def _warn_of_the_rest(files: list[File], used: list[File], where: str) -> None:
    taken = {file.parts for file in used}
    folders = {parts[:-1] for parts in taken}
    rest = [file for file in files if file.parts not in taken]
    for left_out, reason in (
        ([file for file in rest if is_image(file)], "images in no class folder"),
        (
            [file for file in rest if file.parts[:-1] in folders and file.suffix not in _NOTES],
            "files that are not named as images of a known format",
        ),
    ):
        if left_out:
            names = listing(("/".join(file.parts) for file in left_out), most=3)
            warn(DataWarning, f"{where}: left out {reason}: {names}")
