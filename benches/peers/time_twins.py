#!/usr/bin/env python3
"""Time the Python reference's gradient on twins unlike the tour. Each is the tour with one change.

    time_twins.py TWIN N_TIME N_FREQ      prints one JSON line

The twins and their latents are those of `workloads/twins.rs`.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from rheplicant import AbstractOperator, State
from rheplicant import inference as inf
from time_reference import NOISE_STD, Times, couplings, posterior_of, reflections, space, time_gradient, tour


class Slab(AbstractOperator):
    requires: ClassVar = ("data", "coords.freq")
    provides: ClassVar = ("data",)
    graph_node: ClassVar = "ionosphere"
    tau0: jax.Array
    t_e: jax.Array

    def __call__(self, state: State) -> State:
        passed = jnp.exp(-self.tau0[:, None] * (state.coords.freq / 70e6) ** -2)
        return state.with_data(state.data * passed + self.t_e * (1 - passed))


class Ripple(AbstractOperator):
    requires: ClassVar = ("data", "coords.freq", "coords.time")
    provides: ClassVar = ("data",)
    graph_node: ClassVar = "cw_tone"
    amplitude: jax.Array
    delay: jax.Array
    drift: jax.Array | None

    def __call__(self, state: State) -> State:
        phase = state.coords.freq * (2e-6 * jnp.pi) * self.delay
        if self.drift is None:
            wave = jnp.sin(phase)
        else:
            age = state.coords.time[:, None] * 1e-4 * self.drift
            wave = jnp.exp(-age * (state.coords.freq * 1e-8)) * jnp.sin(phase * (1 + age))
        return state.with_data(state.data * (1 + self.amplitude * wave))


class Network(AbstractOperator):
    """The spectral surrogate. The reference's own holds a function, so its weights cannot be latents."""

    requires: ClassVar = ("data", "coords.freq")
    provides: ClassVar = ("data",)
    graph_node: ClassVar = "bandpass"
    weights: list[jax.Array]

    def __call__(self, state: State) -> State:
        w = self.weights
        hidden = jnp.tanh((state.coords.freq[:, None] - 72.5e6) / 12.5e6 @ w[0] + w[1])
        return state.with_data(state.data * jnp.exp(jnp.tanh(hidden @ w[2] + w[3]) @ w[4] + w[5])[:, 0])


def gradient(name: str, n_time: int, n_freq: int) -> Times:
    a = jnp.array
    extra = {
        "ionosphere": (Slab(0.01 + 2e-7 * jnp.arange(n_time), a(450.0)),),
        "full_grid": (Ripple(a(0.01), a(0.1), a(0.1)),),
        "own_operator": (Ripple(a(0.01), a(0.1), None),),
    }
    twin, state = tour(n_time, n_freq, 1 if name == "unswitched" else 4, extra.get(name, ()))
    shared = space(n_freq)
    latents, binds = list(shared.latents), list(shared.bindings)

    def declare(label: str, start: jax.Array, sd: Any) -> None:
        latents.append(inf.Latent(label, init=start, prior=dist.Normal(start, sd)))

    def free(label: str, into: Callable[[Any], jax.Array], sd: float = 0.1) -> None:
        declare(label, into(twin), sd)
        binds.append(inf.Bind(label, into=into))

    def member(node: str, field: str) -> Callable[[Any], jax.Array]:
        return lambda p: getattr(p[node], field)

    def weights(index: int) -> Callable[[Any], jax.Array]:
        return lambda p: p["bandpass"].weights[index]

    paths = {
        "ionosphere": ["ionosphere.tau0", "ionosphere.t_e"],
        "full_grid": ["cw_tone.amplitude", "cw_tone.delay", "cw_tone.drift"],
        "own_operator": ["cw_tone.amplitude", "cw_tone.delay"],
        "free_gain": ["gain.gain"],
    }
    for path in paths.get(name, []):
        free(path, member(*path.split(".")))
    if name == "network":
        shapes = [(1, 16), (16,), (16, 16), (16,), (16, 1), (1,)]
        start = [0.01 * jax.random.normal(jax.random.key(2), shape) for shape in shapes]
        twin = twin.replace_node("bandpass", Network(start))
        for index in range(len(shapes)):
            free(f"weights{index}", weights(index), 1.0)
    if name == "reflections":
        gamma = reflections(state.coords.freq, 4)

        def with_antenna(parts: jax.Array) -> jax.Array:
            return couplings(gamma.at[0].multiply(parts[0] + 1j * parts[1]))

        declare("antenna", jnp.full((2, n_freq), 0.1), 0.1)
        binds.append(inf.Bind("antenna", into=member("noise_wave", "coupling"), fn=with_antenna))
    noise = inf.RadiometerNoise(1e6, 2.0) if name == "radiometer" else NOISE_STD
    return time_gradient(posterior_of(twin, state, inf.ParameterSpace(latents=latents, bindings=binds), noise))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[2:]]
    times = gradient(sys.argv[1], *size)
    print(json.dumps({"workload": sys.argv[1], "size": size, "device": jax.default_backend(), **times}))
