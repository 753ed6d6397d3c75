#!/usr/bin/env python3
"""Time 2000 steps of NumPyro's variational inference, with 8 particles, on the `joint` model.

    time_vi.py vi|vi_full [N_TIME N_FREQ]      prints one JSON line

`vi` has a mean-field guide and `vi_full` a full-rank one. All steps are one compiled loop, which
`warm_s` times without its compilation. `loss` is the mean over the last 100 steps.
"""

import json
import sys
from typing import Any

import jax
import numpyro
import optax
from numpyro.infer import autoguide
from time_reference import NOISE_STD, Times, clock, inf, space, tour

STEPS = 2000
GUIDES = {"vi": autoguide.AutoNormal, "vi_full": autoguide.AutoMultivariateNormal}


def fit(workload: str, n_time: int, n_freq: int) -> Times:
    twin, state = tour(n_time, n_freq, 7)
    latents, observed = space(n_freq), twin(state).data
    model = inf.to_numpyro_model(twin.without("noise"), state, latents, noise_std=NOISE_STD)
    guide = GUIDES[workload](model, init_loc_fn=inf.init_to_declared(latents))
    adam = optax.adam(optax.cosine_decay_schedule(1e-2, STEPS))
    svi = numpyro.infer.SVI(model, guide, adam, numpyro.infer.Trace_ELBO(num_particles=8))
    start = svi.init(jax.random.key(3), observed=observed)

    def run(first: Any, data: jax.Array) -> Any:
        return jax.lax.scan(lambda now, _: svi.update(now, observed=data), first, length=STEPS)

    loop, losses = jax.jit(run), []

    def job() -> Any:
        losses.append(loop(start, observed)[1])
        return losses[-1]

    return {**clock(job, min_runs=2), "loss": float(losses[-1][-100:].mean())}


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4) or sys.argv[1] not in GUIDES:
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[2:]] or [64, 8]
    result = fit(sys.argv[1], *size)
    print(json.dumps({"workload": sys.argv[1], "size": size, "device": jax.default_backend(), **result}))
