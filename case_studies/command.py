"""The command line that every case study shares."""

import argparse
from collections.abc import Callable
from pathlib import Path


def run(main: Callable[[bool, Path | None], None], script: str, description: str | None) -> None:
    """A full run writes its figures beside `script` unless told otherwise; a quick one only where it is told."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="less data and fewer draws")
    parser.add_argument("--out", type=Path, help="the folder for the figures")
    options = parser.parse_args()
    out = options.out or (None if options.quick else Path(script).parent)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    main(options.quick, out)
