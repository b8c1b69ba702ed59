"""Data sets that are known by name, and downloaded once."""

import re
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path

from ...envs import mnist_data
from ...samplers.io.progress import counted_progress
from .messages import listing


@dataclass(frozen=True)
class KnownSet:
    mirror: str
    files: dict[str, tuple[int, str]]  # for each name, its size and its SHA-256
    class_names: list[str] = field(default_factory=list)


KNOWN_SETS = {
    "mnist": KnownSet(
        mnist_data.MIRROR,
        {
            mnist_data.IMAGES: (9_912_422, mnist_data.SHA256[mnist_data.IMAGES]),
            mnist_data.LABELS: (28_881, mnist_data.SHA256[mnist_data.LABELS]),
            "t10k-images-idx3-ubyte.gz": (
                1_648_877,
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            "t10k-labels-idx1-ubyte.gz": (4_542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
        },
    ),
    "fashion-mnist": KnownSet(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            mnist_data.IMAGES: (26_421_880, "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"),
            mnist_data.LABELS: (29_515, "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
            "t10k-images-idx3-ubyte.gz": (
                4_422_102,
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            ),
            "t10k-labels-idx1-ubyte.gz": (5_148, "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
        },
        ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"],
    ),
    "cifar10": KnownSet(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": (170_052_171, "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd")},
    ),
}


def fetch_known(source: str, cache_dir: Path | None, progress: bool) -> tuple[Path, list[str]]:
    """The folder in the cache that holds the set, and its class names if its files do not give them."""
    name = {_plain(name): name for name in KNOWN_SETS}.get(_plain(source))
    if name is None:
        raise FileNotFoundError(f"{source} does not exist: give a file, a folder or one of {listing(KNOWN_SETS)}")
    known, folder = KNOWN_SETS[name], (cache_dir or mnist_data.default_cache()) / name
    for file, (size, sha256) in known.files.items():
        if (folder / file).is_file():
            continue
        try:
            _download(known.mirror + file, size, sha256, folder / file, progress)
        except (OSError, HTTPException) as error:
            raise ConnectionError(
                f"could not download {name} ({getattr(error, 'reason', error)}): put {listing(known.files)} from "
                f"{known.mirror} in {folder}, or give the path of a copy"
            ) from error
    return folder, known.class_names


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _download(url: str, size: int, sha256: str, file: Path, progress: bool) -> None:
    with counted_progress("KiB", size >> 10, progress) as show:
        mnist_data.download(url, sha256, file, lambda received: show(received >> 10, f"downloading {file.name}"))
