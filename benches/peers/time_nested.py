#!/usr/bin/env python3
"""Time the evidence of the EDGES trough, with the spectrum in $RHEPLICANT_DATA.

    time_nested.py dynesty|blackjax      prints one JSON line

Both get the likelihood with the foreground integrated out, 500 live points and our stopping rule, so
the errors are equal. BlackJAX replaces a tenth of the points at a time, with the least number of slice
steps that it advises, in one compiled loop that `warm_s` times without its compilation.
"""

import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

LIVE, REMAINING, SIGMA, PRIOR_SD = 500, 0.01, 0.025, 1e5
LOW, HIGH = np.array([0.0, 60.0, 1.0, 0.1]), np.array([2.0, 90.0, 40.0, 30.0])
Run = Callable[[int], float]


def likelihood(xp: Any) -> Callable[[Any], Any]:
    """The log-likelihood of the trough's depth, centre, width and flattening, in NumPy or JAX."""
    path = os.path.join(os.environ["RHEPLICANT_DATA"], "spectra/edges2018_figure1_plotdata.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    freq, _, data = table[table[:, 1] == 1, :3].T
    x = freq / 75
    terms = np.stack([x**-2.5, x**-2.5 * np.log(x), x**-2.5 * np.log(x) ** 2, x**-4.5, x**-2], axis=1)
    basis, singular, _ = np.linalg.svd(terms, full_matrices=False)
    variances = SIGMA**2 + (PRIOR_SD * singular) ** 2
    constant = np.log(variances).sum() + (len(x) - 5) * np.log(SIGMA**2) + len(x) * np.log(2 * np.pi)

    def log_likelihood(point: Any) -> Any:
        depth, centre, width, tau = point
        shape = 4 * ((freq - centre) / width) ** 2 * xp.log(-xp.log((1 + xp.exp(-tau)) / 2) / tau)
        residual = data + depth * xp.expm1(-tau * xp.exp(shape)) / xp.expm1(-tau)
        inside = residual @ basis
        outside = residual - basis @ inside
        return -0.5 * (outside @ outside / SIGMA**2 + inside @ (inside / variances) + constant)

    return log_likelihood


def by_dynesty() -> Run:
    import dynesty

    warnings.filterwarnings("ignore", "The enlargement factor")

    def run(seed: int) -> float:
        rng = np.random.default_rng(seed)
        sampler = dynesty.NestedSampler(likelihood(np), lambda u: LOW + (HIGH - LOW) * u, 4, nlive=LIVE, rstate=rng)
        sampler.run_nested(dlogz=REMAINING, print_progress=False)
        return float(sampler.results.logz[-1])

    return run


def by_blackjax() -> Run:
    import jax

    jax.config.update("jax_enable_x64", True)
    import blackjax
    import jax.numpy as jnp

    def log_prior(point: Any) -> Any:
        return jnp.where(jnp.all((point > LOW) & (point < HIGH)), -np.log(HIGH - LOW).sum(), -jnp.inf)

    sampler = blackjax.nss(log_prior, likelihood(jnp), num_inner_steps=8, num_delete=LIVE // 10)

    def is_running(carry: Any) -> Any:
        total = carry[1].integrator
        return carry[1].particles.loglikelihood.max() + total.logX - total.logZ > np.log(REMAINING)

    def step(carry: Any) -> Any:
        key, own = jax.random.split(carry[0])
        return key, sampler.step(own, carry[1])[0]

    @jax.jit
    def evidence(seed: Any) -> Any:
        key, own = jax.random.split(jax.random.key(seed))
        first = sampler.init(jax.random.uniform(own, (LIVE, 4), minval=LOW, maxval=HIGH))
        total = jax.lax.while_loop(is_running, step, (key, first))[1].integrator
        return jnp.logaddexp(total.logZ, total.logZ_live)

    return lambda seed: float(evidence(seed))


def main() -> None:
    run = {"dynesty": by_dynesty, "blackjax": by_blackjax}[sys.argv[1]]()
    seconds: list[float] = []
    evidences = []
    while len(seconds) < 2 or (len(seconds) < 6 and sum(seconds) < 20):
        start = time.perf_counter()
        evidences.append(run(len(seconds)))
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"first_s": seconds[0], "warm_s": statistics.median(seconds[1:]), "log_evidences": evidences}))


if __name__ == "__main__":
    main()
