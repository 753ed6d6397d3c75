#!/usr/bin/env python3
"""Time a training step of the reference's spectral surrogate inside the tour's twin, by Equinox and Optax.

    time_training.py [N_TIME N_FREQ]      prints one JSON line

All the steps run in one compiled loop, which is JAX's fastest way. `first_s` is the first run of them,
compilation included; `warm_s` is the median time of a step after it.
"""

import json
import sys
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from rheplicant import radio
from time_reference import NOISE_STD, Times, clock, tour


def train(n_time: int, n_freq: int) -> Times:
    """Adam on chi-squared for each datum, over the whole waterfall."""
    twin, state = tour(n_time, n_freq)
    observed, quiet = twin(state).data, twin.without("noise")
    network = radio.NeuralOperator.create(jax.random.key(2), f_min=60e6, f_max=85e6)
    start, rest = eqx.partition(network, eqx.is_inexact_array)
    steps = min(max(2**29 // (n_time * n_freq), 200), 100_000)
    adam = optax.adam(optax.cosine_decay_schedule(1e-3, steps))

    def loss(weights: Any, observed: jax.Array) -> jax.Array:
        prediction = quiet.replace_node("bandpass", eqx.combine(weights, rest))(state).data
        return jnp.mean(((prediction - observed) / NOISE_STD) ** 2)

    @jax.jit
    def fit(weights: Any, observed: jax.Array) -> jax.Array:
        def step(_: int, carry: Any) -> Any:
            weights, moments = carry
            updates, moments = adam.update(jax.grad(loss)(weights, observed), moments)
            return optax.apply_updates(weights, updates), moments

        return loss(jax.lax.fori_loop(0, steps, step, (weights, adam.init(weights)))[0], observed)

    times = clock(lambda: fit(start, observed))
    return {**times, "warm_s": times["warm_s"] / steps, "steps": steps, "loss": float(fit(start, observed))}


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[1:]] or [64, 8]
    print(json.dumps({"workload": "train", "size": size, "device": jax.default_backend(), **train(*size)}))
