"""Data sets that are known by name, and downloaded once."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ...envs.bsuite import mnist_data
from ...support.downloads import default_cache, download
from ...support.errors import MissingFileError
from ...support.messages import listing


@dataclass(frozen=True)
class KnownSet:
    mirror: str
    files: dict[str, str]  # for each name, its SHA-256
    class_names: list[str] = field(default_factory=list)


KNOWN_SETS = {
    "mnist": KnownSet(
        mnist_data.MIRROR,
        {
            **mnist_data.SHA256,
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": KnownSet(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            mnist_data.IMAGES: "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            mnist_data.LABELS: "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
        ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"],
    ),
    "cifar10": KnownSet(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
}


def fetch_known(source: str, progress: bool) -> tuple[Path, list[str]]:
    """The folder in the cache that holds the set, and its class names if its files do not give them."""
    name = {_plain(name): name for name in KNOWN_SETS}.get(_plain(source))
    if name is None:
        raise MissingFileError(f"{source} does not exist: give a file, a folder or one of {listing(KNOWN_SETS)}")
    known, folder = KNOWN_SETS[name], default_cache() / name
    cure = f"put {listing(known.files)} from {known.mirror} in {folder}, or give the path of a copy"
    for file, sha256 in known.files.items():
        download(known.mirror + file, sha256, folder / file, name=name, cure=cure, progress=progress)
    return folder, known.class_names


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
