#!/usr/bin/env python3
"""Time nutpie, with its low-rank metric, on the Python reference's `joint` model.

time_nutpie.py [N_TIME N_FREQ]      prints one JSON line, with the fields of time_reference.py
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import time_reference as reference  # It comes first, because it switches JAX to float64.

# isort: split
import arviz
import jax
import numpy as np
import numpyro
import nutpie
from jax.flatten_util import ravel_pytree
from nutpie.compiled_pyfunc import from_pyfunc
from rheplicant import inference


def joint(n_time: int, n_freq: int) -> dict[str, float]:
    """Four chains of 1000 + 1000, from the declared start."""
    twin, state = reference.tour(n_time, n_freq, n_source=7)
    space, observed = reference.space(n_freq), twin(state).data
    model = inference.to_numpyro_model(twin.without("noise"), state, space, noise_std=reference.NOISE_STD)
    start, unravel = ravel_pytree({latent.name: latent.init for latent in space.latents})

    @jax.jit
    @jax.value_and_grad
    def density(point: jax.Array) -> Any:
        return numpyro.infer.util.log_density(model, (), {"observed": observed}, unravel(point))[0]

    def on_host(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point)
        return float(value), np.asarray(gradient)

    def expand(*_: int) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        return lambda point: {"x": point}

    compiled = from_pyfunc(
        start.size,
        lambda: on_host,
        expand,
        [np.dtype(float)],
        [(start.size,)],
        ["x"],
        make_initial_point_fn=lambda _: np.array(start),
    )
    traces = []

    def run() -> None:
        settings = {"draws": 1000, "tune": 1000, "chains": 4, "seed": 3, "progress_bar": False}
        traces.append(nutpie.sample(compiled, low_rank_modified_mass_matrix=True, **settings))

    times = reference.clock(run, min_runs=1)
    ess = float(arviz.ess({"x": traces[-1].posterior["x"].to_numpy()})["x"].min())
    return {**times, "min_bulk_ess": ess, "warm_ess_per_s": ess / times["warm_s"]}


if __name__ == "__main__":
    size = [int(n) for n in sys.argv[1:]] or [64, 8]
    print(json.dumps({"workload": "joint", "size": size, "device": "cpu", **joint(*size)}))
