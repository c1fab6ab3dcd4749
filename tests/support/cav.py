"""msm's models of the heart-transplant data."""

import bayes_hmm as bh

MOVES = [(1, 2), (1, 4), (2, 3), (2, 4), (3, 4)]
READINGS = [(1, 1), (1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (3, 3)]
COMMON = dict(states=[1, 2, 3, 4], time="years", sequence="subject", exact=[4])
MODELS = {
    "observed": bh.CTHMM(**COMMON, known="state", allowed=[*MOVES, (2, 1), (3, 2)]),
    "sex": bh.CTHMM(**COMMON, known="state", allowed=[*MOVES, (2, 1), (3, 2)], transitions="~ sex"),
    "misclassification": bh.CTHMM(
        **COMMON,
        emissions={"reading": bh.Categorical(allowed=READINGS)},
        known="status",
        allowed=MOVES,
        initial=[1, 0, 0, 0],
    ),
}
