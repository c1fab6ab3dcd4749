"""What is wrong with a fit, or worth knowing about it, in plain words and with what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import fill

from bayes_hmm.display import Preformatted


@dataclass(frozen=True)
class Finding:
    """`kind` is a stable name for programs. A finding that is no `problem` is only worth knowing."""

    kind: str
    message: str
    advice: str
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


@dataclass(frozen=True)
class Diagnosis(Preformatted):
    """The findings of `Fit.diagnose`. `ok` is true if none of them is a problem."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return not any(finding.problem for finding in self.findings)

    @property
    def kinds(self) -> list[str]:
        return [finding.kind for finding in self.findings]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __repr__(self) -> str:
        lines = [f"{'Problem' if f.problem else 'Note'}: {f}" for f in self.findings]
        wrapped = [fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in lines]
        return "\n".join(["No problems found." if self.ok else "This fit has problems.", *wrapped])
