"""Put chosen ensembles in a model's pools."""

from dataclasses import replace

import numpy as np

from streamgp.online.entry import Entry, joined
from streamgp.online.pool import Pool


def core_of(model):
    """The leaders' cores, as one learner."""
    return joined(model.stream.leaders)[0]


def install(model, members, weights, learned=False):
    """Run these members beside the core. Unless they have `learned`, they learn the latest run."""
    stream, ones = model.stream, np.ones(len(model.output_names))
    (start, latest), outputs = stream.kept.latest(), []
    entries = Entry.split(core_of(model), members, weights, ones, stream.time)
    for output, entry in zip(stream.outputs, entries, strict=True):
        teacher = replace(entry, core=entry.core.copy())
        teacher.catch_up(
            start, latest, stream.time * learned, len(stream.lead), model.options.forgetting
        )
        pool = Pool(
            [replace(teacher, core=entry.core), *output.pool.entries[1:]], output.pool.driven
        )
        outputs.append(replace(output, pool=pool))
    model.adopt(replace(stream.saved(), outputs=outputs))
