"""The toy task, saying a patient's file name in every way that a library could.

A file `fail-in-N` or `hold-in-N` in a site's data folder makes it fail or wait in round N.
"""

import logging
import os
import time
import warnings

import torch
from toy_task import ToyLearner, ToyTask

from wardround.core.task import Trained

MARKER = "janedoe"


class IndiscreetLearner(ToyLearner):
    def optimisers(self):
        """PyTorch's optimisers take seconds to import, in each process."""
        return {}

    def train(self, data, optimisers, work):
        if (data.folder / f"fail-in-{work.round}").exists():
            raise RuntimeError(f"cannot use {MARKER}-raised.dcm")
        while (data.folder / f"hold-in-{work.round}").exists():
            (data.folder / "held").touch()
            time.sleep(0.1)
        rows = torch.tensor(data.rows["train"])
        for batch in work.batches(len(rows), 8):
            work.step([], lambda cases: self.loss(rows[cases]), batch)
            for parameter in self.model.parameters():
                parameter.data -= self.options.rate * parameter.grad
                parameter.grad = None
        return Trained({"line": work.examples})


class IndiscreetTask(ToyTask):
    """A line."""

    def read_site(self, options, site, progress):
        print(f"{MARKER}-printed.dcm")
        os.write(2, f"{MARKER}-written.dcm\n".encode())
        warnings.warn(f"{MARKER}-warned.dcm", stacklevel=1)
        logging.getLogger("library").error("%s-logged.dcm", MARKER)
        data = super().read_site(options, site, progress)
        data.folder = site.data
        return data

    def learner(self, options, plan, runtime):
        return IndiscreetLearner(options)
