"""The words that mark a file, a folder or an array as training, test or validation data."""

import re

PART_WORDS = {
    **dict.fromkeys(["train", "training", "trn", "tr"], "train"),
    **dict.fromkeys(["test", "testing", "tst", "te", "t10k"], "test"),
    **dict.fromkeys(["validation", "valid", "val", "va", "dev"], "validation"),
}


def part_named(name: str) -> str | None:
    """The part that a name such as `Train`, `mnist_test.csv` or `testSet` stands for."""
    words = re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    parts = {PART_WORDS[word] for word in map(str.lower, words) if word in PART_WORDS and len(word) > 2}
    return parts.pop() if len(parts) == 1 else None
