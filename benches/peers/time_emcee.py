#!/usr/bin/env python3
"""Time emcee on a polynomial and a noise level, with the likelihood vectorised over its walkers.

    time_emcee.py [N_POINTS N_TERMS]      prints one JSON line, with the fields of time_reference.py

It takes the differential-evolution moves that its manual advises, and starts from the least-squares
posterior, which is not timed.
"""

import json
import sys
import time

import arviz
import emcee
import numpy as np

WALKERS, WARMUP, STEPS = 32, 500, 5000


def fit(points: int, terms: int) -> dict[str, float]:
    x = np.linspace(-1.0, 1.0, points)
    y, design = np.exp(x) + 0.1 * np.sin(np.arange(points) ** 2), np.vander(x, terms)

    def density(p: np.ndarray) -> np.ndarray:
        inside = (np.abs(p[:, :-1]) < 20.0).all(axis=1) & (p[:, -1] > 0.001) & (p[:, -1] < 5.0)
        sigma = np.where(inside, p[:, -1], 1.0)
        squares = ((y - p[:, :-1] @ design.T) ** 2).sum(axis=1)
        return np.where(inside, -0.5 * squares / sigma**2 - points * np.log(sigma), -np.inf)

    random, best = np.random.default_rng(3), np.linalg.lstsq(design, y)[0]
    sigma = float(np.std(y - design @ best))
    coefficients = random.multivariate_normal(best, sigma**2 * np.linalg.inv(design.T @ design), WALKERS)
    start = np.column_stack([coefficients, sigma * np.exp(random.normal(0.0, (2 * points) ** -0.5, WALKERS))])
    moves, times = [(emcee.moves.DEMove(), 0.8), (emcee.moves.DESnookerMove(), 0.2)], []
    for _ in range(2):
        began = time.perf_counter()
        sampler = emcee.EnsembleSampler(WALKERS, terms + 1, density, moves=moves, vectorize=True)
        sampler.run_mcmc(start, WARMUP + STEPS)
        times.append(time.perf_counter() - began)
    ess = float(arviz.ess({"x": sampler.get_chain(discard=WARMUP).swapaxes(0, 1)})["x"].min())
    return {"first_s": times[0], "warm_s": times[1], "min_bulk_ess": ess, "warm_ess_per_s": ess / times[1]}


if __name__ == "__main__":
    size = [int(n) for n in sys.argv[1:]] or [64, 8]
    print(json.dumps({"workload": "custom", "size": size, "device": "cpu", **fit(*size)}))
