"""Images in a folder for each class, with or without folders for training, test and validation above them."""

from collections import defaultdict

import numpy as np

from ....support.errors import DataWarning, InputError, warn
from ....support.messages import listing
from ..dataset import Found, Part
from ..files import File
from ..part_names import part_named
from .images import KNOWN_FORMATS, MAX_DEFAULT_SIDE, ImageReading, is_image, read_images, usual_size
from .pages import each_page, page_name

IMAGE_CURE = f"save the examples as {KNOWN_FORMATS} files with that ending, or move away what is no example"
_NOTES = {".txt", ".md", ".csv", ".json", ".xml", ".html"}
_Folders = dict[str, list[File]]


def holds_class_folders(files: list[File]) -> bool:
    return len({file.parts[:-1] for file in files if is_image(file)} - {()}) > 1


def read_class_folders(
    files: list[File],
    where: str,
    image_size: int | None,
    useful_side: int,
    reading: ImageReading,
    pages: str | None,
    progress: bool,
) -> Found:
    named_as_images = [file for file in files if is_image(file)]
    if unread := unread_among(files, named_as_images):  # first, as it may be why the layout is refused
        warn(DataWarning, f"{where}: left out {unread}: {IMAGE_CURE}")
    parts = _find_parts(each_page(named_as_images, pages), where)
    chosen = {key: [file for members in classes.values() for file in members] for key, classes in parts.items()}
    everything = [file for members in chosen.values() for file in members]
    taken = {file.parts for file in everything}
    if loose := ["/".join(file.parts) for file in named_as_images if file.parts not in taken]:
        warn(DataWarning, f"{where}: left out images in no class folder: {listing(loose, most=3)}: move them into one")

    size = usual_size(chosen["train"], useful_side) if image_size is None else (image_size, image_size)
    images, reading = read_images(everything, size, reading, progress)
    # By the pixels and not by the mode, since many tools save grey images as RGB.
    if all((image == image[0]).all() for image in images):
        images = images[:, :1]

    found, start = {}, 0
    for key, classes in parts.items():
        labels = np.array([name for name, members in classes.items() for _ in members])
        origin = where if len(parts) == 1 else f"the {key} folder of {where}"
        names = [page_name(file, "/".join(file.parts)) for file in chosen[key]]
        found[key] = Part(images[start : start + len(labels)], labels, origin, origin, names)
        start += len(labels)
    return Found(found, image_reading=reading, image_size=size[0] if size[0] > MAX_DEFAULT_SIDE else image_size)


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


def unread_among(files: list[File], read: list[File]) -> str:
    """Names the folders from which nothing is read, and the other files that are neither read nor notes."""
    taken = {file.parts for file in read}
    in_use = {()} | {parts[:depth] for parts in taken for depth in range(len(parts))}
    folders, others = defaultdict(set), []
    for file in files:
        if file.parts[:-1] not in in_use:
            depth = next(depth for depth in range(len(file.parts)) if file.parts[:depth] not in in_use)
            folders["/".join(file.parts[:depth])].add(file.suffix or file.name)
        elif file.name and file.parts not in taken and file.suffix not in _NOTES:
            others.append("/".join(file.parts))
    contents = {name: listing(sorted(kinds - {""}), most=3) for name, kinds in folders.items()}
    lost = [f"{name} ({f'only {kinds} files' if kinds else 'empty'})" for name, kinds in contents.items()]
    return "; ".join(
        [f"folders with nothing to read: {listing(lost)}"] * bool(lost)
        + [f"files of a kind that is not read: {listing(others, most=3)}"] * bool(others)
    )
