"""Runs an encoder as a study does, and then as a registered model does."""

import torch

from bus_core.config import StudyConfig
from bus_core.encoders.embedding import embed
from bus_core.encoders.inference import StoredEncoder
from bus_core.encoders.job import prepare_parts
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.parts import EncoderSpec
from bus_core.formats.encoder import EncoderSchema
from bus_core.runtime import CPU
from bus_core.study.plan import make_plan
from bus_core.study.study import check_space
from tests.support import config


def network_of(text):
    part = resolve_encoder(text, StudyConfig()).parts[0]
    return part.blueprint.build(part.weights_file())


class Stored(StoredEncoder):
    def encode(self, *scan, **options):
        return self.encode_all([self.prepare(*scan, **options)])[0]


class Fitted:
    """The first fold of a study."""

    def __init__(self, sheet, encoder, **changes):
        plan = make_plan(config(str(sheet), encoders=[encoder], **changes))
        self.scans, self.job, self.fold = plan.cohort.scans, plan.jobs[0], plan.jobs[0].fold
        self.cohort = plan.cohort
        check_space([self.job])
        prepare_parts(plan.cohort, self.job.encoder.parts)
        self.embedding = embed(self.job)
        self.values = self.embedding.values

    def stored(self, folder, without=None, device=CPU):
        plain = EncoderSchema.model_validate_json(self.job.encoder.export(folder).model_dump_json())
        state = {
            f"encoder-{number}.{name}": torch.from_numpy(value)
            for number, learned in enumerate(self.embedding.learned)
            for name, value in learned.items()
            if name != without
        }
        return Stored(EncoderSpec.model_validate(plain.model_dump()), folder, [state, state], device)
