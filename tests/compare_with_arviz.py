"""Open a run's posterior.nc in ArviZ, and compare it with the run's own summary.json."""

import json
import sys
from pathlib import Path

import arviz
import numpy as np

folder = Path(sys.argv[1])
ours = json.loads((folder / "summary.json").read_text())
data = arviz.from_netcdf(folder / "posterior.nc")
assert len(arviz.summary(data)) == sum(np.size(latent["mean"]) for latent in ours["latents"].values())

for name, latent in ours["latents"].items():
    draws = data.posterior[name].to_numpy()
    assert list(draws.shape) == [ours["chains"], ours["draws"], *latent["shape"]], name
    mean = draws.mean(axis=(0, 1)).ravel()
    if latent["r_hat"] is None:
        # The summary of exact draws is exact, so they agree only to the Monte Carlo error.
        error = np.array(latent["sd"]) / np.sqrt(ours["chains"] * ours["draws"])
        assert np.all(np.abs(mean - latent["mean"]) < 4.5 * error), name
        continue
    np.testing.assert_allclose(mean, latent["mean"], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(arviz.rhat(data)[name].to_numpy().ravel(), latent["r_hat"], rtol=1e-8)
    np.testing.assert_allclose(arviz.ess(data)[name].to_numpy().ravel(), latent["ess_bulk"], rtol=1e-8)

if ours["divergences"] is not None:
    assert data.sample_stats.diverging.dtype == bool
    assert int(data.sample_stats.diverging.sum()) == ours["divergences"]
