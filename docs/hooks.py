"""Brings the files outside docs/ into the site, so that the same links work in both places."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
_OUTSIDE = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "examples/*.py")


def on_files(files: Files, config: Any) -> Files:
    for path in (path for pattern in _OUTSIDE for path in sorted(ROOT.glob(pattern))):
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = markdown.replace("```output", "```text")
    return markdown.replace("](docs/", "](").replace("](../", "](")
