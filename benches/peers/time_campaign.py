#!/usr/bin/env python3
"""Time the Python reference's compression of one night, and its addition to a memory.

    time_campaign.py [N_TIME N_FREQ]      prints one JSON line

The night has 8 global unknowns, 4 nuisances and one template, on dense matrices.
"""

import itertools
import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from time_reference import NOISE_STD, Times, clock, inf

GLOBALS, NUISANCES = 8, 4


def add_nights(n_time: int, n_freq: int) -> Times:
    cells = n_time * n_freq

    def wave(rate: float, width: int) -> jax.Array:
        return jnp.cos(rate * jnp.outer(jnp.arange(cells), jnp.arange(1, width + 1)) + jnp.arange(width))

    design, patterns = wave(0.37, GLOBALS), wave(0.11, NUISANCES)
    offset, template = wave(0.05, 1)[:, 0], wave(0.9, 1)[:, 0]
    data = NOISE_STD * jax.random.normal(jax.random.key(1), (cells,))
    theta = inf.Latent("theta", init=jnp.zeros(GLOBALS), prior=dist.Normal(jnp.zeros(GLOBALS), 3.0))
    space = inf.ParameterSpace.raw([theta], bind=lambda twin, _: twin)
    memory, ids = inf.BayesMemory(inf.Factorization(space)), itertools.count()

    def job() -> Any:
        nonlocal memory
        term = inf.compress_linear(
            design={"theta": design},
            observed=data,
            noise_std=NOISE_STD,
            shapes={"theta": (GLOBALS,)},
            epoch_id=str(next(ids)),
            offset_prediction=offset,
            nuisance_design={"phi": patterns},
            nuisance_prior_std={"phi": 0.7},
            nuisance_shapes={"phi": (NUISANCES,)},
            templates={"ripple": template},
        )
        memory = memory.remember(term)
        return memory.accumulated

    return clock(job)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[1:]] or [64, 8]
    print(json.dumps({"workload": "campaign", "size": size, "device": jax.default_backend(), **add_nights(*size)}))
