"""Running the manual's code. A block marked `output` is what the block before it prints.

python -m docs.blocks PAGE ...    rewrites those outputs
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlmaps.cli.main import main as command

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^```(sh|python|r)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.S | re.M)


def blocks(page: Path, *languages: str) -> list[re.Match[str]]:
    """Each has its language, its code, and any output."""
    return [x for x in _BLOCK.finditer(page.read_text("utf-8")) if x[1] in languages]


def printed(page: Path) -> Iterator[tuple[re.Match[str], str]]:
    """Runs the page here. A command prints its messages too, and Python only what it `print`s."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for block in blocks(page, "sh", "python"):
        out = io.TextIOWrapper(raw := io.BytesIO(), "utf-8", write_through=True)
        with contextlib.redirect_stdout(out):
            if block[1] == "python":
                exec(block[2], namespace)
            else:
                with contextlib.redirect_stderr(out):
                    _run_commands(page, block[2], raw)
        # A progress bar is drawn over, and so is gone in the end.
        yield block, re.sub(r"\r[^\n]*\r", "", raw.getvalue().decode())


def _run_commands(page: Path, code: str, messages: io.BytesIO) -> None:
    for line in code.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True)
        # .ci/run itself runs the README's two.
        assert program == "rlmaps" or words[0] in ("demo", "test")
        if program == "rlmaps":
            # Sampling real designs to convergence takes minutes, so only its start is run.
            is_cut = page.name == "validation.md" and words[0] == "sample"
            status = command(words + ["--draws", "20", "--warmup", "20", "--retries", "0"] * is_cut)
            assert status == 3 * is_cut, f"{line}\n{messages.getvalue().decode()}"


def main() -> None:
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("examples").symlink_to(ROOT / "examples")
            shown = [(block, text) for block, text in printed(page) if block[3] is not None]
        whole = page.read_text("utf-8")
        for block, text in reversed(shown):
            whole = whole[: block.start(3)] + re.sub(" +\n", "\n", text) + whole[block.end(3) :]
        page.write_text(whole, "utf-8")


if __name__ == "__main__":
    main()
