"""Gives the changelog and each example a page, so that links to them work both on the site and among plain files."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    for script in sorted(ROOT.glob("examples/*.py")):
        page = f"# `examples/{script.name}`\n\n```python\n{script.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=page))
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\.\./examples/(\w+)\.py\)", r"examples/\1.md)", markdown).replace("../CHANGELOG", "changelog")
