"""The subprocess of `gradrail check`. It reads an order on standard input and writes a report.

If the job is refused, it prints the reason on standard output and exits with status 2.
"""

import sys
from contextlib import redirect_stdout

from gradrail._checks import REPORT_FILE, CheckOrder
from gradrail._spec import parse_spec
from gradrail._spec.forecast import out_of_memory
from gradrail.errors import GradrailError

from ..failures import ending_for
from ..user_code import mistakes

if __name__ == "__main__":
    order = CheckOrder.model_validate_json(sys.stdin.buffer.read())
    try:
        with redirect_stdout(sys.stderr):
            if order.topology:
                from .tpu import compile_for_tpu

                report = compile_for_tpu(order).model_dump_json()
            else:
                from .agreement import check_agreement

                report = check_agreement(order).model_dump_json()
        (order.folder / REPORT_FILE).write_text(report, "utf-8")
    except (Exception, SystemExit) as error:
        ending = ending_for(error, order.folder)
        if ending.outcome == "out_of_memory":
            spec = parse_spec(order.spec)
            ending.message = out_of_memory(spec, order.accelerator, ending.needed_bytes)
        elif mistake := not isinstance(error, GradrailError) and mistakes.explain(error):
            ending.message = mistake
        elif isinstance(error, GradrailError | OSError):
            ending.message = str(error)
        elif ending.outcome != "refused":
            raise
        sys.stdout.buffer.write(ending.message.encode(errors="replace"))
        sys.exit(2)
