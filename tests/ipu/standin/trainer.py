"""What runs on an IPU host, in Python 3.8: `trainer.py SOCKET EPOCHS WORKERS OUT`."""

import sys

import numpy as np
import poptorch
from receiver import Receiver

if __name__ == "__main__":
    assert sys.version_info[:2] == (3, 8)
    path, epochs, workers, out = sys.argv[1:]
    arrays = {}
    with Receiver(path) as steps:
        loader = poptorch.DataLoader(
            poptorch.Options(processes=2),
            steps,
            batch_size=None,
            drop_last=False,
            num_workers=int(workers),
            auto_distributed_partitioning=False,
            mode=poptorch.DataLoaderMode.Async,
            async_options={"early_preload": True},
        )
        try:
            for epoch in range(int(epochs)):
                for number, step in enumerate(loader):
                    for key, tensor in step.items():
                        arrays[f"{epoch} {number} {key}"] = tensor.numpy().copy()
                assert number + 1 == len(loader)
        finally:
            loader.terminate()
    np.savez(out, **arrays)
