"""Runs an encoder as a study does, and then as a registered model does."""

import numpy as np
import torch

from bus_core.encoders.embedding import embed
from bus_core.encoders.inference import StoredEncoder, store_weights
from bus_core.encoders.prepared import prepare_scans
from bus_core.encoders.spec import EncoderSpec
from bus_core.study.plan import make_plan
from bus_core.study.space import check_space
from tests.support import config


class Fitted:
    """The first fold of a study."""

    def __init__(self, sheet, encoder):
        plan = make_plan(config(str(sheet), encoders=[encoder]))
        self.scans, self.job = plan.cohort.scans, plan.jobs[0]
        job, self.fold = self.job, self.job.fold
        check_space([job])
        prepare_scans(plan.cohort, job.encoder.parts)
        self.parts = [
            embed(part, key, job.scans, job.fold, job.recipe, job.seed, None)
            for part, key in zip(job.encoder.parts, job.embedding_keys, strict=True)
        ]
        self.values = np.hstack([part.values for part in self.parts])

    def stored(self, folder, without=None):
        spec = EncoderSpec.model_validate_json(store_weights(self.job.encoder, folder).model_dump_json())
        state = {
            f"encoder-{number}.{name}": torch.from_numpy(value)
            for number, part in enumerate(self.parts)
            for name, value in part.learned.items()
            if name != without
        }
        return StoredEncoder(spec, folder, [state, state])
