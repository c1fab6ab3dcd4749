"""Restore and recognise faded letters, whose pixels degrade in continuous time and are read by a noisy sensor."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import bayes_hmm as bh
from bayes_hmm.arrays import Floats, Ints
from case_studies.characters import figures, glyphs
from case_studies.characters.glyphs import ALPHABET, LEVELS, SIDE, Scans
from case_studies.command import run

NEIGHBOURS = np.eye(len(LEVELS), k=1, dtype=bool) | np.eye(len(LEVELS), k=-1, dtype=bool)
MODEL = bh.CTHMM(
    LEVELS,
    {"reading": bh.Categorical(LEVELS)},
    time="decades",
    sequence="pixel",
    known="original",
    allowed=[(LEVELS[i], LEVELS[j]) for i, j in np.argwhere(NEIGHBOURS)],
)
AGES = [0.5, 1, 2, 3, 4, 6, 8]
PICTURED_AGE, PICTURED, CONFUSED_AGE = 0.5, "AEGKNÑQRSW", 4


def estimate(training: Scans, quick: bool) -> bh.Fit:
    """Rates and sensor by EM from a vague start, and then by NUTS with no start."""
    data = training.frame(with_originals=True)
    start = MODEL.fix(generator=0.25, reading_p=0.2 + 0.2 * np.eye(4), initial=0.25)
    em = start.em(data, steps=20 if quick else 1000, tolerance=1e-3)
    fit = MODEL.fit(data, draws=100 if quick else 400, tune=100, chains=2, starts=2, random_seed=1, progressbar=False)
    print(f"{data.pixel.nunique():,} pixel sequences, {len(data):,} rows")
    print(f"EM: {len(em.trace) - 1} steps, smallest gain {em.trace.diff().min():.2g}, ends at {em.trace.iloc[-1]:.1f}")
    names = ["generator", "reading_p"]
    truth = MODEL.fix(generator=glyphs.GENERATOR, reading_p=glyphs.SENSOR, initial=0.25)
    table = pd.concat({"truth": truth.summary(names).estimate, "EM": em.summary(names).estimate}, axis=1)
    table = table[table.truth > 0].join(fit.summary(names)[["median", "eti89_lb", "eti89_ub", "ess_bulk", "r_hat"]])
    print(table.round(3).to_string())
    print(f"89% intervals that hold the truth: {table.truth.between(table.eti89_lb, table.eti89_ub).sum()}")
    print(fit.diagnose())
    return fit


def templates(originals: Ints) -> Floats:
    """The law of each pixel's level (font, letter, pixel, level), blurred so that it covers other fonts."""
    exact = np.eye(len(LEVELS))[originals].reshape(*originals.shape[:2], SIDE, SIDE, -1)
    return 0.02 + 0.92 * gaussian_filter(exact, 0.6, axes=(2, 3)).reshape(*originals.shape, -1)  # type: ignore[no-any-return]


def recognise(evidence: Floats, laws: Floats) -> Floats:
    """P(letter | readings), from `evidence` (image, pixel, level): each pixel's likelihood of its original level."""
    scores = [np.log(np.einsum("flpk,pk->flp", laws, image)).sum(axis=-1) for image in evidence]
    return softmax(scores, axis=(1, 2)).sum(axis=1)  # type: ignore[no-any-return]


def static_evidence(scans: Scans, training: Scans) -> Floats:
    """Readings taken as independent copies of the original, with the error rates counted in `training`."""
    counts = np.ones((len(LEVELS),) * 2)
    np.add.at(counts, (training.readings[..., 1:], training.levels[..., :1]), 1)
    return (counts / counts.sum(axis=0))[scans.readings[..., 1:]].prod(axis=2)  # type: ignore[no-any-return]


def main(quick: bool, out: Path | None) -> None:
    rng = np.random.default_rng(1)
    known, held_out = glyphs.render(glyphs.KNOWN_FONTS), glyphs.render(glyphs.HELD_OUT_FONTS)
    sheets = known[0, :8] if quick else np.tile(known.reshape(-1, SIDE**2), (4, 1))
    training = glyphs.scan(sheets, rng.exponential(1.5, len(sheets)), rng)
    fit = estimate(training, quick)

    originals = held_out[1] if quick else np.tile(held_out.reshape(-1, SIDE**2), (4, 1))
    letters, laws = np.arange(len(originals)) % len(ALPHABET), templates(known)
    initial = fit.posterior["initial"].mean(("chain", "draw")).values
    clean = recognise(np.eye(len(LEVELS))[originals], laws).argmax(axis=1) == letters
    print(f"\n{len(originals)} held-out images at each age; recognised when undamaged: {clean.mean():.3f}")
    results, drawn = {}, {}
    for age in (PICTURED_AGE, CONFUSED_AGE) if quick else AGES:
        scans = glyphs.scan(originals, np.full(len(originals), age), rng)
        data = scans.frame(with_originals=False)
        smoothed = fit.smooth(data, draws=8).values.reshape(*scans.levels.shape, -1)[:, :, 0]
        same_age = glyphs.scan(sheets, np.full(len(sheets), age), rng)
        evidence = {
            "CTHMM": smoothed / initial,
            "static": static_evidence(scans, training),
            "static, retrained at each age": static_evidence(scans, same_age),
        }
        posteriors = {name: recognise(e, laws) for name, e in evidence.items()}
        results[age] = {name: np.mean(p.argmax(axis=1) == letters) for name, p in posteriors.items()}
        best, confidence = posteriors["CTHMM"].argmax(axis=1), posteriors["CTHMM"].max(axis=1)
        results[age]["CTHMM's mean confidence"] = confidence.mean()
        if age == CONFUSED_AGE:
            drawn["confusion"] = figures.confusion(letters, best, f"Held-out fonts, first read after {age} decades")
        if age == PICTURED_AGE:
            path = pd.Index(LEVELS).get_indexer(fit.viterbi(data, draws=2).values).reshape(scans.levels.shape)
            rows = {
                "original": originals,
                "at the first reading": scans.levels[..., 1],
                "first reading": scans.readings[..., 1],
                "mean of the readings": scans.readings[..., 1:].mean(axis=-1),
                "original, by Viterbi": path[..., 0],
                "original, by smoothing": smoothed @ np.arange(len(LEVELS)),
            }
            errors = {name: round(float(np.sqrt(np.mean((v - originals) ** 2))), 2) for name, v in rows.items()}
            print(f"Root mean square error in grey levels at age {age}: {errors}")
            shown = [ALPHABET.index(letter) + len(ALPHABET) * (not quick) for letter in PICTURED]
            captions = [f"{ALPHABET[best[i]]} {confidence[i]:.2f}" for i in shown]
            drawn["restored"] = figures.gallery({name: images[shown] for name, images in rows.items()}, captions)
    table = pd.DataFrame(results).T
    print(table.round(3).to_string())
    drawn["accuracy"] = figures.accuracy(table.iloc[:, :3])

    if out is not None:
        for name, figure in drawn.items():
            figure.savefig(out / f"{name}.png", dpi=100)


if __name__ == "__main__":
    run(main, __file__, __doc__)
