"""The code blocks of the manual, and the output that it shows."""

import re
from itertools import zip_longest
from math import isclose

NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?")


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def drift(shown, printed):
    """How the output on a page differs from what its code prints, beyond the Monte Carlo noise between machines.

    Most words must be the same, and every row of a table. A row's first number is an estimate, and must be close.
    Its others include p-values and effective sample sizes, which need only be of about the same size.
    """
    words = [set(re.findall(r"[A-Za-z_]{2,}", text)) for text in (shown, printed)]
    found = [sorted(words[0] ^ words[1])] if len(words[0] ^ words[1]) > 0.1 * len(words[0] | words[1]) else []
    for old, new in zip_longest(_table_rows(shown), _table_rows(printed), fillvalue=""):
        before, after = ([float(number) for number in NUMBER.findall(row)] for row in (old, new))
        if not (
            NUMBER.sub("#", old).split() == NUMBER.sub("#", new).split()
            and isclose(before[0], after[0], rel_tol=0.15, abs_tol=0.03)
            and all(isclose(a, b, rel_tol=0.5, abs_tol=0.3) for a, b in zip(before, after, strict=True))
        ):
            found.append([old, new])
    return found


def _table_rows(text):
    return [line for line in text.splitlines() if "  " in line and NUMBER.search(line)]
