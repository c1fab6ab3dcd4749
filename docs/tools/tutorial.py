"""Run the tutorial, and write what it prints and draws into the manual: python -m docs.tools.tutorial"""

import contextlib
import io
import re
import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

DOCS = Path(__file__).resolve().parents[1]
STEP = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```output\n(?P<output>.*?)^```\n)?", re.MULTILINE | re.DOTALL)
"""A block of code, and the block of output that may follow it."""
FIGURE_WIDTH, FIGURE_COLOURS = 1100, 96


def with_fresh_output(page: str) -> str:
    """Run a page's code in the working folder, and return the page with what each block printed."""
    names: dict[str, Any] = {"__name__": "__main__"}

    def run(step: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(step["code"], "tutorial.md", "exec"), names)
        output = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().strip("\n").splitlines())
        return f"```python\n{step['code']}```\n" + (f"\n```output\n{output}```\n" if output else "")

    return STEP.sub(run, page)


def save_small(figure: Path, target: Path) -> None:
    image = Image.open(figure).convert("RGB")
    image.thumbnail((FIGURE_WIDTH, 2 * FIGURE_WIDTH), Image.Resampling.LANCZOS)
    image.quantize(FIGURE_COLOURS, Image.Quantize.FASTOCTREE).save(target, optimize=True)


def main() -> None:
    page = DOCS / "tutorial.md"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(with_fresh_output(page.read_text(encoding="utf-8")), encoding="utf-8")
        for figure in Path(folder).glob("*.png"):
            save_small(figure, DOCS / "figures" / f"tutorial_{figure.name}")


if __name__ == "__main__":
    main()
