//! Neural posterior estimation (Papamakarios & Murray 2016): train once on simulations, and then
//! take the posterior of any night from one pass of a network.

mod mixture;
mod posterior;

use std::sync::Arc;

use rheplicant::{Array, Key};
use rheplicant_infer::{Driver, Engine, Model, Posterior, Target};
use serde::{Deserialize, Serialize};

use mixture::Mixture;
pub use posterior::{Coverage, NeuralPosterior};

use crate::emulator::MAX_VALUES;
use crate::error::{require, require_count};
use crate::scaling::Moments;
use crate::training::Objective;
use crate::{
    Activation, Architecture, Error, Interval, Mlp, Outcome, Result, TrainError, Training,
};

/// The most values of simulated data that are held at once, before they become features.
const CHUNK: usize = 1 << 22;

type Embed = dyn Fn(&Array) -> Vec<f64> + Send + Sync;

/// From a waterfall, with zero under its flags, to the features that the network reads. By default
/// they are its cells.
#[derive(Clone, Default)]
pub struct Embedding(Option<Arc<Embed>>);

impl Embedding {
    /// Features such as the mean spectrum of each switch position. Few are learnt faster than many.
    pub fn new(embed: impl Fn(&Array) -> Vec<f64> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(embed)))
    }

    /// The features of each row of `data`, which are `model`'s waterfalls, flat.
    fn features(&self, model: &Model, data: &Array) -> Result<Array> {
        let Some(embed) = &self.0 else { return Ok(data.clone()) };
        let (count, mut values, mut width) = (data.shape()[0], Vec::new(), None);
        for row in 0..count {
            let night = Array::new(model.data().shape(), data.row_values(row).into())?;
            let features = embed(&night);
            let valid = features.len() == *width.get_or_insert(features.len().max(1))
                && features.iter().all(|value| value.is_finite());
            let expected = "one or more finite numbers, as many each time";
            require(valid, "the embedding", "empty, uneven or not finite", expected)?;
            values.extend(features);
        }
        Ok(Array::new([count, values.len() / count], values)?)
    }

    /// The latents, in standard coordinates and then in physical units, and the features, of `count`
    /// simulations.
    fn simulate(&self, model: &Model, count: usize, driver: &Driver) -> Result<[Array; 3]> {
        let (ranks, mut tables) = (driver.processes(), [const { Vec::new() }; 3]);
        let chunk = CHUNK.div_ceil(model.data().values().len()).min(count.max(1).div_ceil(ranks));
        let one = |number: usize| -> Result<_> {
            let pairs = model
                .simulate_pairs(number * chunk..count.min((number + 1) * chunk), driver.key())?;
            let parts = [pairs.standard, pairs.values, self.features(model, &pairs.data)?];
            let width: usize = parts.iter().map(|part| part.shape()[1]).sum();
            require_count("simulations", count, MAX_VALUES / width)?;
            Ok(parts)
        };
        // A chunk fills the threads by itself, so each rank takes one at a time.
        let chunks = count.max(1).div_ceil(chunk);
        for first in (0..chunks).step_by(ranks) {
            let job = |number, _| one(number).map_err(engine_error);
            for parts in driver.share("simulating", first..chunks.min(first + ranks), 0, job)? {
                tables
                    .iter_mut()
                    .zip(parts)
                    .for_each(|(table, part)| table.extend(part.into_values()));
            }
        }
        let [a, b, c] =
            tables.map(|table: Vec<f64>| Array::new([count, table.len() / count], table));
        Ok([a?, b?, c?])
    }
}

impl std::fmt::Debug for Embedding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "closure" } else { "cells" })
    }
}

/// How a [`NeuralPosterior`] is made. As an engine, it trains one and applies it to the model's data.
#[derive(Clone, Debug, Serialize)]
pub struct Npe {
    /// The draws from the priors, each with a noisy waterfall.
    pub simulations: usize,
    /// The Gaussians in the mixture.
    pub components: usize,
    /// The hidden layers.
    pub architecture: Architecture,
    /// The loss is minus the mean log density of the true latents, each over its spread in the
    /// simulations. Over-fitting makes a posterior too narrow, and shows only in the held-out loss.
    pub training: Training,
    /// What the network reads.
    #[serde(skip)]
    pub embedding: Embedding,
    /// The draws that the engine returns.
    pub draws: usize,
}

impl Default for Npe {
    fn default() -> Self {
        Self {
            simulations: 20_000,
            components: 4,
            architecture: Architecture { width: 64, depth: 3, activation: Activation::Relu },
            training: Training { batch: Some(256), ..Training::default() },
            embedding: Embedding::default(),
            draws: 4000,
        }
    }
}

/// Where a neural posterior holds, and its standardisation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Domain {
    components: usize,
    /// Of the model's standard coordinates, in which no prior has an edge.
    latents: Moments,
    features: Moments,
    /// Of each feature in the simulations.
    ranges: Vec<Interval>,
    /// The latents' names, and the values and features of a few simulations on a fixed key. Other
    /// priors, another twin, other noise or another embedding change them.
    names: Vec<String>,
    fingerprint: Vec<f64>,
}

impl Domain {
    /// The network's inputs and outputs.
    pub fn sizes(&self) -> rheplicant::Result<[usize; 2]> {
        let mixture = self.mixture();
        check_mixture(mixture)?;
        self.latents.check("the standardisation of the latents", mixture.dim)?;
        self.features.check("the standardisation of the features", self.ranges.len())?;
        Ok([self.ranges.len(), mixture.len()])
    }

    fn mixture(&self) -> Mixture {
        Mixture { components: self.components, dim: self.latents.mean.len() }
    }
}

fn check_mixture(Mixture { components, dim }: Mixture) -> rheplicant::Result<()> {
    require_count("components", components, 32)?;
    require_count("the number of unknowns of a neural posterior", dim, 64)
}

fn fingerprint(model: &Model, embedding: &Embedding) -> Result<Vec<f64>> {
    let [_, values, features] = embedding.simulate(model, 2, &Key::new(0).into())?;
    Ok([values.values(), features.values()].concat())
}

fn names(model: &Model) -> Vec<String> {
    model.sites().iter().map(|site| site.name.clone()).collect()
}

impl Npe {
    /// Trains on simulations of `model`, whose own data play no part.
    pub fn train(&self, model: &Model, driver: impl Into<Driver>) -> Outcome<NeuralPosterior> {
        let driver = driver.into();
        let mixture = self.mixture(model)?;
        let fingerprint = fingerprint(model, &self.embedding)?;
        let inputs = fingerprint.len() / 2 - mixture.dim;
        let network = self.architecture.init(inputs, mixture.len(), driver.key().child(0))?;
        let weights = mixture.apart(network.weights()?, driver.key().child(4));
        let [latents, _, features] =
            self.embedding.simulate(model, self.simulations, &driver.child(1))?;
        let column =
            |i| Interval::around(features.values().iter().skip(i).step_by(inputs).copied());
        let domain = Domain {
            components: self.components,
            latents: Moments::of(&latents),
            features: Moments::of(&features),
            ranges: (0..inputs).map(column).collect(),
            names: names(model),
            fingerprint,
        };
        let tables = [domain.features.standardise(&features), domain.latents.standardise(&latents)];
        let loss = move |output, points| -mixture.log_density(output, points).sum_dim(0);
        let (training, key) = (&self.training, driver.key().child(2));
        let objective =
            Objective::of_tables(&network, tables, loss, training, model.execution(), key)?;
        training.run(&objective, &weights, &driver.child(3), |weights| {
            let network = Mlp::new(self.architecture.activation, &weights)?;
            NeuralPosterior::new(model, &self.embedding, domain, network)
        })
    }

    fn mixture(&self, model: &Model) -> Result<Mixture> {
        self.training.check()?;
        require_count("simulations", self.simulations, MAX_VALUES)?;
        let dim = model.sites().iter().map(|site| site.range.len()).sum();
        let mixture = Mixture { components: self.components, dim };
        check_mixture(mixture)?;
        model.check_simulable()?;
        Ok(mixture)
    }
}

impl Engine for Npe {
    fn check(&self, target: &dyn Target) -> rheplicant_infer::Result<()> {
        let model = target.require_model("npe")?;
        self.mixture(model).map_err(engine_error)?;
        model.check_identifiable().map(drop)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> rheplicant_infer::Result<Posterior> {
        let model = target.require_model("npe")?;
        self.check(model)?;
        let trained = self.train(model, driver.child(0)).map_err(|error| match error {
            TrainError::Refused(error) => engine_error(error),
            TrainError::Diverged(_) => {
                let (rate, expected) = (self.training.rate, "lower, since training diverged");
                rheplicant::Error::setting("rate", rate, expected).into()
            }
        })?;
        let posterior = trained.best.sample(model.data(), self.draws, driver.key().child(1));
        let mut posterior = posterior.map_err(engine_error)?;
        posterior.notes.push(trained.history.to_string());
        Ok(posterior)
    }
}

fn engine_error(error: Error) -> rheplicant_infer::Error {
    match error {
        Error::Model(error) => error,
        Error::Read { .. } => unreachable!("an engine reads no file"),
    }
}
