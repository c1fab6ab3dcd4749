"""Progress in a log and in a terminal, on a clock that the tests move."""

import re
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import bayes_hmm as bh
from bayes_hmm import running
from bayes_hmm.inference import modes, runs


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(running, "time", clock)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    return clock


def work(clock, seconds, shown, start=0):
    with running.progress("Work", start + len(seconds), shown) as report:
        report(start)
        for done, spent in enumerate(seconds, start + 1):
            clock.now += spent
            report(done)


def test_a_log_gets_lines_while_the_work_goes_on(clock, capsys):
    with running.progress("Work", 100, True) as report:
        clock.now = 15
        report(25)
        assert capsys.readouterr().err == "Work: 0% after 0:00:00\nWork: 25% after 0:00:15, about 0:00:45 left\n"
        clock.now = 16
        report(100)
    assert capsys.readouterr() == ("", "Work: 100% after 0:00:16\n")


def test_a_day_of_work_gives_a_modest_log(clock, capsys):
    work(clock, [5] * 17_280, True)
    times = [
        np.dot([3600, 60, 1], list(map(int, hms)))
        for hms in re.findall(r"after (\d+):(\d+):(\d+)", capsys.readouterr().err)
    ]
    assert len(times) < 320
    assert all(10 <= later - earlier <= 305 for earlier, later in pairwise(times))


@pytest.mark.parametrize(("seconds", "start"), [([10] * 3 + [1] * 300, 0), ([1] * 300, 900)], ids=["tuning", "resumed"])
def test_the_time_left_follows_the_recent_pace(clock, capsys, seconds, start):
    work(clock, seconds, True, start)
    line = capsys.readouterr().err.splitlines()[-2]
    spent, left = (60 * int(m) + int(s) for m, s in re.findall(r"0:(\d\d):(\d\d)", line))
    assert spent + left == sum(seconds)


def test_by_default_only_slow_work_is_shown_and_silence_is_kept(clock, capsys):
    work(clock, [1] * 9, None)
    work(clock, [20] * 3, False)
    with running.silenced():
        work(clock, [20] * 3, None)
        running.say("why", None)
    assert capsys.readouterr().err == ""
    work(clock, [20] * 3, None)
    assert capsys.readouterr().err.startswith("Work: 33% after 0:00:20, about 0:00:40 left\n")


def test_a_terminal_gets_a_bar_with_the_time_left(clock, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with running.progress("Work", 4, True) as report:
        clock.now = 30
        report(1)
    assert re.search("━.*25%.*about 0:01:30 left", capsys.readouterr().err)


@pytest.mark.parametrize("shown", [True, False])
def test_a_repeated_run_says_why_unless_progress_is_off(clock, capsys, monkeypatch, shown):
    def diverging_at_first(target, mode, options, *args, run_nuts=runs.run_nuts, **kwargs):
        run = run_nuts(target, mode, options, *args, **kwargs)
        diverging = np.full(run.x.shape[:2], options.target_accept < 0.9)
        return replace(run, statistics=run.statistics | {"diverging": diverging})

    monkeypatch.setattr(modes, "_MOST_ON_AN_ATLAS", 0)
    monkeypatch.setattr(runs, "run_nuts", diverging_at_first)
    monkeypatch.setattr(clock, "monotonic", iter(range(0, 10**9, 20)).__next__)  # every phase proves slow
    bh.HMM(2, {"count": bh.Poisson()}).fit(bh.datasets.earthquakes(), random_seed=1, progressbar=shown)
    log = capsys.readouterr().err
    expected = ["Searching for modes: ", "Measuring curvature: ", "Sampling: 100%", "100.0% of the draws diverged"]
    assert all(text in log for text in expected) if shown else log == ""
