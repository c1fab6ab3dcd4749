"""What is wrong with a fit, or worth knowing about it, in plain words and with what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import fill

from bayes_hmm.display import Preformatted


@dataclass(frozen=True)
class Finding:
    """One thing that `Fit.diagnose` found.

    Attributes
    ----------
    kind : str
        A stable name for programs, such as "r_hat", "divergences" or "unused_state".
    message : str
        What was found.
    advice : str
        What to do next.
    problem : bool
        False if the finding is only worth knowing.
    """

    kind: str
    message: str
    advice: str
    problem: bool = True

    def __str__(self) -> str:
        return f"{self.message} {self.advice}"


@dataclass(frozen=True)
class Diagnosis(Preformatted):
    """What `Fit.diagnose` found. Print it to read the findings, or loop over them.

    Attributes
    ----------
    findings : tuple of Finding
        The problems and the notes.
    """

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether none of the findings is a problem."""
        return not any(finding.problem for finding in self.findings)

    @property
    def kinds(self) -> list[str]:
        """The `kind` of each finding, as a list."""
        return [finding.kind for finding in self.findings]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __repr__(self) -> str:
        lines = [f"{'Problem' if f.problem else 'Note'}: {f}" for f in self.findings]
        wrapped = [fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in lines]
        return "\n".join(["No problems found." if self.ok else "This fit has problems.", *wrapped])
