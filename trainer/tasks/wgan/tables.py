"""Turns a generator's outputs into table rows that a gradient can pass through."""

from keras import ops

from ...core.state import Tensor
from ...data.tables.table import TableEncoding

_TEMPERATURE = 0.5


def sample_choices(outputs: Tensor, uniform: Tensor, table: TableEncoding) -> Tensor:
    """Draws each column's one-hot choice, with Gumbel-softmax's gradient (Jang et al. 2017)."""
    perturbed = (outputs - ops.log(-ops.log(ops.maximum(uniform, 1e-20)))) / _TEMPERATURE
    parts = []
    for column, part in table.parts():
        score = outputs[:, part.start : part.start + column.ranked]
        if not column.choices:
            parts.append(score)
            continue
        soft = ops.softmax(perturbed[:, part.start + column.ranked : part.stop])
        hard = ops.one_hot(ops.argmax(soft, axis=1), column.choices)
        choice = soft + ops.stop_gradient(hard - soft)
        # A numeric column's first choice is "an ordinary number". As in the data, its score is 0
        # when another is chosen, such as a missing value.
        parts += [score * choice[:, :1], choice] if column.ranked else [choice]
    return ops.concatenate(parts, axis=1)
