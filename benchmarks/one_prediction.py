"""The CPU time of one prediction from a dict, for each client's model of finished runs.

python benchmarks/one_prediction.py RUN FILE
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch

import tailorfed


def milliseconds(call: Callable[[], object], times: int) -> float:
    call()
    taken = []
    for _ in range(times):
        start = time.process_time()
        call()
        taken.append(time.process_time() - start)
    return 1000 * float(np.median(taken))


def main(folder: str, file: str) -> None:
    torch.set_num_threads(1)  # or idle threads would count
    result = tailorfed.open_run(folder)
    row = pd.read_csv(file, nrows=1).to_dict("records")[0]
    for method in result.results["ranking"]:
        calls = [partial(result.predict, client=client, method=method) for client in result.clients[:20]]
        of_dict = [milliseconds(partial(call, row), 100) for call in calls]
        of_frame = milliseconds(partial(calls[0], pd.DataFrame([row])), 10)
        difference = max(
            (call(row).select_dtypes("number") - call(pd.DataFrame([row])).select_dtypes("number")).abs().max(axis=None)
            for call in calls
        )
        print(
            f"{method}: {np.median(of_dict):.2f} ms for the median client, {max(of_dict):.2f} for the slowest, "
            f"{of_frame:.1f} from a DataFrame; largest difference {difference:g}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
