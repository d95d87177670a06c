"""TabularARGN with its defaults: `python argn_peer.py TRAIN.csv OUT.csv SEED`.

It runs in an environment of its own, and prints the seconds from its start to the written file.
"""

import sys
import time

if __name__ == "__main__":
    began = time.monotonic()
    import pandas as pd
    from mostlyai.engine import TabularARGN

    rows = pd.read_csv(sys.argv[1], keep_default_na=False)
    model = TabularARGN(random_state=int(sys.argv[3]), verbose=0)
    model.fit(rows)
    model.sample(n_samples=len(rows)).to_csv(sys.argv[2], index=False)
    print(time.monotonic() - began)
