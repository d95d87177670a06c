"""The subprocess of `sample` and `predict`. It reads an order on standard input and writes a file.

If the order is refused, it prints the reason on standard output and exits with status 2.
"""

import sys
from contextlib import redirect_stdout

from pydantic import TypeAdapter

from gradrail._protocol import PredictOrder, SampleOrder
from gradrail.errors import GradrailError

from ..user_code import mistakes
from .orders import run_order

if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            run_order(
                TypeAdapter(SampleOrder | PredictOrder).validate_json(sys.stdin.buffer.read())
            )
    except (Exception, SystemExit) as error:
        mistake = None if isinstance(error, GradrailError) else mistakes.explain(error)
        if not (mistake or isinstance(error, GradrailError | OSError)):
            raise
        sys.stdout.buffer.write((mistake or str(error)).encode(errors="replace"))
        sys.exit(2)
