"""Time bayes_hmm beside its peers and print a Markdown table. Run `python -m benchmarks.install` first."""

import argparse
import importlib
import pkgutil

from benchmarks import suites
from benchmarks.table import HEADER, Row


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the work; the targets assume all")
    parser.add_argument(
        "--peer-draws",
        type=int,
        help="draws a chain where a peer's ESS is measured; warm-up keeps its share (1000; quick, 100)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(names):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    options = suites.Options(arguments.quick, arguments.peer_draws or (100 if arguments.quick else 1000))
    in_table = False
    for name in arguments.suites or names:
        for row in importlib.import_module(f"benchmarks.suites.{name}").run(options):
            if isinstance(row, Row) and not in_table:
                print(HEADER)
            in_table = isinstance(row, Row)
            print(row, flush=True)


if __name__ == "__main__":
    main()
