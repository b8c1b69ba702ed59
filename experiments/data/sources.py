"""From a path or a name to a data set: which reader a file or folder needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...support.errors import InputError
from ...support.messages import listing
from .dataset import Dataset, Found, assemble
from .files import File, list_archive, list_folder
from .formats.array_files import ARRAY_SUFFIXES
from .formats.cifar import is_cifar_batch, read_cifar, refuse_pickled_cifar
from .formats.class_folders import IMAGE_CURE, holds_class_folders, read_class_folders, unread_among
from .formats.idx_files import idx_role, idx_set, read_idx_files
from .formats.images import ImageReading, is_image
from .formats.named_arrays import read_named_arrays
from .part_names import part_named
from .tables.examples import FittedColumns, table_examples
from .tables.reading import TABLE_SUFFIXES, Source, is_frame, open_table
from .tables.totals import without_totals

_PICKLES = (".pkl", ".pickle", ".pkl.gz", ".p", ".pt", ".pth", ".joblib")
_TEXT = (*TABLE_SUFFIXES, ".txt", ".tab", ".dat", ".data")
_FORMS = "IDX files, CIFAR's binary batches, a folder of images for each class, a table, or an npz or MATLAB file"


def load_dataset(
    source: Source,
    *,
    label: str | None = None,
    image_size: int | None = None,
    useful_side: int = 0,
    test_fraction: float = 0.2,
    image_reading: ImageReading | None = None,
    progress: bool = True,
    column: Sequence[str] = (),
    missing: Sequence[str] = (),
    totals: str | None = None,
    pages: str | None = None,
    fitted: FittedColumns | None = None,
    doubles: bool | None = None,
) -> Dataset:
    """Labelled data from a file, a folder, an archive, a DataFrame or, if no such path exists, a well-known name.

    `label` chooses a CSV's column, an array of labels, or CIFAR-100's "coarse" labels. `image_size` is the side that
    images are stretched to. `test_fraction` is the share held out of data that have no test part. `column`, `missing`,
    `totals` and `pages` are the flags of those names. `fitted` and `doubles` read a table as a model's own was read.
    Without an `image_size`, large image files keep up to the `useful_side` that a model takes.
    """
    if not 0 < test_fraction < 1:
        raise InputError(f"--test-fraction must be above 0 and below 1, not {test_fraction}")
    if image_size is not None and image_size < 1:
        raise InputError(f"--image-size must be 1 or more, not {image_size}")
    reader = _Reader(
        label,
        image_size,
        useful_side,
        image_reading or ImageReading(),
        progress,
        column,
        missing,
        totals,
        pages,
        fitted,
    )
    if is_frame(source):
        return assemble(reader.read_tables({"train": source}), image_size, test_fraction, doubles)
    if not str(source):
        raise InputError(f"the path of the data is empty: give {_FORMS}")
    path = Path(source).expanduser()
    if path.exists():
        found = reader.read_path(path)
    else:
        from .well_known import fetch_known  # it imports `envs`, and so Gymnasium

        folder, class_names = fetch_known(str(source), progress)
        found = reader.read_path(folder)
        found = replace(found, class_names=found.class_names or class_names)
    if (column or missing) and not found.columns:
        raise InputError(f"{source} is no table: leave out --column and --missing")
    return assemble(found, image_size, test_fraction, doubles)


@dataclass(frozen=True)
class _Reader:
    label: str | None
    image_size: int | None
    useful_side: int
    image_reading: ImageReading
    progress: bool
    types: Sequence[str]
    missing: Sequence[str]
    totals: str | None
    pages: str | None
    fitted: FittedColumns | None

    def read_tables(self, sources: "Mapping[str, Source | File]") -> Found:
        opened = {part: open_table(source, self.progress) for part, source in sources.items()}
        tables = {part: without_totals(table, self.missing, self.totals) for part, table in opened.items()}
        return table_examples(tables, self.label, self.types, self.missing, self.fitted)

    def read_path(self, path: Path) -> Found:
        if path.is_dir():
            return self._read_many(_outside_runs(list_folder(path), path), str(path))
        file = File.at(path)
        if idx_role(file):  # one file stands for its set
            beside = (File.at(other) for other in sorted(path.parent.iterdir()) if other.is_file())
            return self._read_many([other for other in beside if idx_set(other) == idx_set(file)], str(path.parent))
        return self._read_one(file)

    def _read_one(self, file: File) -> Found:
        if file.is_archive:
            return self._read_many(list_archive(file, self.progress), file.where)
        if file.suffix in ARRAY_SUFFIXES:
            return read_named_arrays(file, self.label)
        if file.suffix in _TEXT:
            return self.read_tables({"train": file})
        if is_cifar_batch(file):
            return read_cifar([file], file.where, self.label)
        refuse_pickled_cifar([file], file.where)
        if file.name.lower().endswith(_PICKLES):
            raise InputError(f"{file.where} is a pickle, which could run any code: save its arrays with np.savez")
        raise InputError(f"{file.where} is not a kind of data that is known here: give {_FORMS}")

    def _read_many(self, files: list[File], where: str) -> Found:
        if any(map(idx_role, files)):
            self._refuse_label(where)
            return read_idx_files(files, where)
        if any(map(is_cifar_batch, files)):
            return read_cifar(files, where, self.label)
        if holds_class_folders(files):
            self._refuse_label(where)
            sizes = self.image_size, self.useful_side
            return read_class_folders(files, where, *sizes, self.image_reading, self.pages, self.progress)
        refuse_pickled_cifar(files, where)

        tables = [file for file in files if file.suffix in TABLE_SUFFIXES]
        if parts := _tables_by_part(tables):
            return self.read_tables(parts)
        candidates = tables + [file for file in files if file.suffix in ARRAY_SUFFIXES or file.is_archive]
        if len(candidates) > 1:
            names = listing("/".join(file.parts) for file in candidates)
            raise InputError(f"{where} holds several data files ({names}): give the path of one")
        if candidates:
            return self._read_one(candidates[0])
        if any(file.parts[:-1] for file in files) and (unread := unread_among(files, list(filter(is_image, files)))):
            raise InputError(f"{where} has images of fewer than two classes, and {unread}: {IMAGE_CURE}")
        if any(map(is_image, files)):
            raise InputError(f"{where} has all its images in one folder: make a folder for each of two classes or more")
        contents = f"only {listing((file.name for file in files), most=3)}" if files else "no files"
        raise InputError(f"{where} holds {contents}: give {_FORMS}")

    def _refuse_label(self, where: str) -> None:
        if self.label is not None:
            raise InputError(f"{where} has no columns or arrays to choose labels from: leave out --label")


def _outside_runs(files: list[File], folder: Path) -> list[File]:
    """After `classify .` the run's folder lies among the classes, and its plots are no examples."""
    with_config = [file.parts[:-1] for file in files if file.name == "config.json" and file.parts[:-1]]
    runs = [parts for parts in with_config if folder.joinpath(*parts, ".lock").exists()]
    return [file for file in files if not any(file.parts[: len(run)] == run for run in runs)]


def _tables_by_part(tables: list[File]) -> dict[str, File] | None:
    """Such as train.csv and test.csv. Any other table beside them, such as a sample submission, is passed over."""
    named = [(part, file) for file in tables if (part := part_named(file.name))]
    parts = dict(named)
    return parts if "train" in parts and len(parts) == len(named) else None
