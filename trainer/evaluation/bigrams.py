"""The simplest model that reads its context: a table of which token follows which."""

import numpy as np

from ..data.encoding import Array

# How many occurrences the tokens' overall shares count for, in each row of the table.
_PRIOR_COUNT = 5


def bigram_loss(training: Array, held_out: Array, shares: Array) -> float:
    """Returns its cross-entropy on rows of tokens. `shares` has each token's overall frequency."""
    size = len(shares)
    seen, asked = (
        rows[:, :-1].astype(np.int64) * size + rows[:, 1:] for rows in (training, held_out)
    )
    ordered = np.sort(seen, axis=None)
    pairs = np.searchsorted(ordered, asked, "right") - np.searchsorted(ordered, asked, "left")
    firsts = np.bincount(ordered // size, minlength=size)[asked // size]
    return float(
        -np.log((pairs + _PRIOR_COUNT * shares[asked % size]) / (firsts + _PRIOR_COUNT)).mean()
    )
