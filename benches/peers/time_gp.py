#!/usr/bin/env python3
"""Time Gaussian processes in NumPyro and in celerite2.

    time_gp.py plume|markov [POINTS 1]      prints one JSON line

`plume` samples the three hyperparameters of tests/reference/engines/gp_plume.json by NUTS, in two
chains of 200 + 400, and then predicts the map over 100 of the draws. `markov` is the evidence of a
Matern-3/2 process at uneven times, with its gradient by the same three.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

# A core for each chain, which is faster here than threads inside each factorisation.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from time_reference import Times, clock

CASE = Path(__file__).resolve().parents[2] / "tests/reference/engines/gp_plume.json"


def matern(distance: jax.Array, draw: dict[str, Any]) -> jax.Array:
    scaled = jnp.sqrt(3.0) * distance / draw["lengthscale"]
    return draw["variance"] * (1 + scaled) * jnp.exp(-scaled)


def plume(_: int) -> Times:
    case = json.loads(CASE.read_text())
    cells, anomaly = np.array(case["cells"]), jnp.array(case["anomaly"])
    row, column = np.divmod(np.arange(400), 20)
    north, east = np.radians(31.6 + 0.8 * row / 19), np.radians(-104.2 + 0.8 * column / 19)
    places = 6371 * np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=1)
    cross = np.linalg.norm(places[cells, None] - places, axis=2)

    def covariance(draw: dict[str, Any]) -> jax.Array:
        return matern(cross[:, cells], draw) + draw["noise_sd"] ** 2 * jnp.eye(cells.size)

    def model() -> None:
        priors = {"lengthscale": (3.0, 0.5), "variance": (5.0, 1.0), "noise_sd": (2.3, 0.5)}
        draw = {name: numpyro.sample(name, dist.LogNormal(*prior)) for name, prior in priors.items()}
        numpyro.sample("anomaly", dist.MultivariateNormal(jnp.zeros(cells.size), covariance(draw)), obs=anomaly)

    def predict(draw: dict[str, Any]) -> tuple[jax.Array, jax.Array]:
        factor = jnp.linalg.cholesky(covariance(draw))
        white = jax.scipy.linalg.solve_triangular(factor, jnp.c_[anomaly, matern(cross, draw)], lower=True)
        return white[:, 0] @ white[:, 1:], draw["variance"] - (white[:, 1:] ** 2).sum(0)

    nuts = numpyro.infer.NUTS(model, dense_mass=True)
    mcmc = numpyro.infer.MCMC(nuts, num_warmup=200, num_samples=400, num_chains=2, progress_bar=False)
    pooled = jax.jit(lambda draws: jax.lax.map(predict, draws))

    def job() -> Any:
        mcmc.run(jax.random.key(3))
        return pooled({name: draws[::8] for name, draws in mcmc.get_samples().items()})

    times = clock(job, min_runs=1)
    ess = min(float(arviz.ess(np.asarray(draws))) for draws in mcmc.get_samples(group_by_chain=True).values())
    return {**times, "min_bulk_ess": ess, "warm_ess_per_s": ess / times["warm_s"]}


def markov(count: int) -> Times:
    from celerite2.jax import GaussianProcess, terms

    index = jnp.arange(float(count))
    time = index + 0.4 * jnp.sin(1.7 * index)
    values = jnp.sin(time / 30) + 0.2 * jnp.sin(index * 12.9898)

    def evidence(hyper: jax.Array, time: jax.Array, values: jax.Array) -> Any:
        gp = GaussianProcess(terms.Matern32Term(sigma=jnp.sqrt(hyper[1]), rho=hyper[0], eps=1e-5))
        gp.compute(time, diag=hyper[2] ** 2, check_sorted=False)
        return gp.log_likelihood(values)

    run, hyper = jax.jit(jax.value_and_grad(evidence)), jnp.array([50.0, 1.0, 0.15])
    return {**clock(lambda: run(hyper, time, values)), "log_evidence": float(run(hyper, time, values)[0])}


if __name__ == "__main__":
    workloads = {"plume": plume, "markov": markov}
    if len(sys.argv) not in (2, 4) or sys.argv[1] not in workloads:
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[2:]] or [1_000_000, 1]
    result = workloads[sys.argv[1]](size[0])
    print(json.dumps({"workload": sys.argv[1], "size": size, "device": jax.default_backend(), **result}))
