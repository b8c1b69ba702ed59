"""Gives each script of examples/ a page, so that a link to it works both on the site and among the plain files."""

import re
from pathlib import Path

from mkdocs.structure.files import File

EXAMPLES = Path(__file__).parents[2] / "examples"


def on_files(files, config):
    for script in sorted(EXAMPLES.glob("*.py")):
        page = f"# `examples/{script.name}`\n\n```python\n{script.read_text(encoding='utf-8')}```\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=page))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\.\./examples/(\w+)\.py\)", r"examples/\1.md)", markdown)
