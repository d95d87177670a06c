"""The process behind `gradrail.local()`. Its argument is that function's options, as JSON.

It prints its address as JSON, and runs until its standard input gives a line or closes.
"""

import json
import logging
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gradrail import GradrailError
from gradrail._config import Hardware, Hosting, Membership, Provision
from gradrail._shutdown import Shutdown

from .local import SERVER, WORKER
from .logs import log_to_stderr


def main(options: dict[str, Any]) -> None:
    log_to_stderr(logging.WARNING)
    shutdown, home = Shutdown.on_signals(), Path(options["home"])
    plugins, prefixes = tuple(map(Path, options["plugins"])), tuple(options["allow_uri"])
    provision = Provision(plugins, allow_code=True, allow_uri=prefixes, cache=home / "cache")
    hardware = Hardware(accelerator=options["accelerator"], engine=options["engine"])
    with (
        resolve_name(WORKER)(hardware, None, provision, Membership()) as worker,
        resolve_name(SERVER)(Hosting(home=home, port=options["port"])) as (url, token),
    ):
        is_known = threading.Event()

        def attend() -> None:
            is_known.wait()  # or a first request would find no worker
            print(json.dumps({"url": url, "token": token}), flush=True)
            sys.stdin.readline()
            shutdown.asked.set()

        threading.Thread(target=attend, daemon=True).start()
        worker.work(url, token, shutdown, on_connected=is_known.set)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except (GradrailError, OSError) as error:
        print(json.dumps({"error": str(error)}))
