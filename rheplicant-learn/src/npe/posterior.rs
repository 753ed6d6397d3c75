//! A trained neural posterior: its draws, its density and its coverage.

use std::path::Path;

use rheplicant::{Array, Key};
use rheplicant_compile::Port;
use rheplicant_infer::{Model, Posterior, Values};

use super::{Domain, Embedding, fingerprint, names};
use crate::emulator::MAX_VALUES;
use crate::error::{require, require_count};
use crate::store::{self, Contents};
use crate::{Function, Mlp, Result};

/// How far outside the simulations a feature may lie, as a fraction of their range.
const MARGIN: f64 = 0.25;
/// The draws that rank each true value. With one fewer than 1000, round levels are exact.
const RANK_DRAWS: usize = 999;

/// The posterior of a model's latents for any data, as a mixture density network.
#[derive(Clone, Debug)]
pub struct NeuralPosterior {
    model: Model,
    embedding: Embedding,
    domain: Domain,
    network: Mlp,
    /// From standardised features to the mixture.
    output: Function,
}

/// How often credible intervals hold the truth, over fresh simulations.
#[derive(Clone, Debug, PartialEq)]
pub struct Coverage {
    /// The probability of each interval, which is central and for one unknown.
    pub level: f64,
    /// For each latent, the fraction of the intervals of each element that held it.
    pub fractions: Values,
    /// The standard error of each fraction, if the posterior is right.
    pub error: f64,
}

impl Coverage {
    /// Whether every fraction is within four standard errors of the level.
    pub fn is_calibrated(&self) -> bool {
        let mut all = self.fractions.values().flat_map(Array::values);
        all.all(|fraction| (fraction - self.level).abs() <= 4.0 * self.error)
    }
}

impl NeuralPosterior {
    pub(super) fn new(
        model: &Model,
        embedding: &Embedding,
        domain: Domain,
        network: Mlp,
    ) -> Result<Self> {
        let (ports, traced) = (vec![Port::hot([1, domain.ranges.len()])], network.clone());
        let output = Function::new(ports, model.execution(), move |features, _| {
            Ok(vec![traced.forward_frozen(features[0].clone())])
        })?;
        Ok(Self { model: model.clone(), embedding: embedding.clone(), domain, network, output })
    }

    /// Writes a new file for [`load`](Self::load).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        store::save(path.as_ref(), &self.network, Contents::Posterior(self.domain.clone()))
    }

    /// Reads a file. It is refused unless `model` and `embedding` simulate what it was trained on.
    pub fn load(path: impl AsRef<Path>, model: &Model, embedding: &Embedding) -> Result<Self> {
        store::load(path.as_ref(), |contents, network| {
            let Contents::Posterior(domain) = contents else {
                return Err("they are a stage's, and not a neural posterior's".into());
            };
            let (own, found) = (&domain.fingerprint, fingerprint(model, embedding)?);
            let near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-9 * a.abs();
            let sizes = 2 * (domain.latents.mean.len() + domain.ranges.len());
            if domain.names != names(model)
                || [own.len(), found.len()] != [sizes; 2]
                || !own.iter().zip(&found).all(near)
            {
                let what = "latents, priors, twin, noise, flags or embedding";
                return Err(format!("they were trained with other {what}; train again").into());
            }
            Ok(Self::new(model, embedding, domain, network)?)
        })
    }

    /// Independent draws given `data`. The verdict compares them with the model's own density.
    pub fn sample(&self, data: &Array, draws: usize, key: Key) -> Result<Posterior> {
        let (model, mixture) = (self.model.with_data(data)?, self.domain.mixture());
        require_count("draws", draws, MAX_VALUES / mixture.len())?;
        let output = self.given(&model)?;
        let points = mixture.draws(output.values(), draws, &mut key.stream());
        let log_q = self.standard_density(output, &points)?;
        Ok(model.approximated("npe", &self.standard(&points), log_q.values())?)
    }

    /// The log density of the physical values `at`, given `data`.
    pub fn log_density(&self, data: &Array, at: &Values) -> Result<f64> {
        let output = self.given(&self.model.with_data(data)?)?;
        let point = self.domain.latents.standardise(&Array::row(self.model.to_standard(at)?));
        let jacobian = self.model.log_standard_jacobian(at)?;
        Ok(self.standard_density(output, &point)?.at(0, 0) + jacobian)
    }

    /// The coverage of the intervals of probability `level`, over `simulations` new nights.
    pub fn coverage(&self, level: f64, simulations: usize, key: Key) -> Result<Coverage> {
        require((0.01..=0.99).contains(&level), "the level", level, "between 0.01 and 0.99")?;
        let mixture = self.domain.mixture();
        require_count("simulations", simulations, 1 << 16)?;
        let [_, truth, features] =
            self.embedding.simulate(&self.model, simulations, &key.child(0).into())?;
        let (outputs, mut fractions) = (self.outputs(&features)?, vec![0.0; mixture.dim]);
        for night in 0..simulations {
            let mut stream = key.child(1).child(night as u64).stream();
            let points = mixture.draws(outputs.row_values(night), RANK_DRAWS, &mut stream);
            let draws = self.model.to_physical_rows(&self.standard(&points))?;
            for (i, fraction) in fractions.iter_mut().enumerate() {
                let rank = (0..RANK_DRAWS).filter(|&draw| draws.at(draw, i) < truth.at(night, i));
                let quantile = (rank.count() as f64 + 0.5) / (RANK_DRAWS + 1) as f64;
                *fraction += f64::from((quantile - 0.5).abs() < 0.5 * level) / simulations as f64;
            }
        }
        let sites = self.model.sites().iter();
        Ok(Coverage {
            level,
            fractions: sites.map(|site| (site.name.clone(), site.array(&fractions))).collect(),
            error: (level * (1.0 - level) / simulations as f64).sqrt(),
        })
    }

    /// The mixture for the data of `model`, unless they are unlike any simulation.
    fn given(&self, model: &Model) -> Result<Array> {
        let features = self.embedding.features(model, &Array::row(model.data().values()))?;
        for (index, (value, range)) in features.values().iter().zip(&self.domain.ranges).enumerate()
        {
            let inside =
                (range.at(-1.0 - 2.0 * MARGIN)..=range.at(1.0 + 2.0 * MARGIN)).contains(value);
            let expected = format!("near {range}, as in the simulations; widen the priors");
            require(inside, &format!("feature {index} of the data"), value, expected)?;
        }
        self.outputs(&features)
    }

    fn outputs(&self, features: &Array) -> Result<Array> {
        let (found, expected) = (features.shape()[1], self.domain.ranges.len());
        require(found == expected, "the number of features", found, expected)?;
        let features = self.domain.features.standardise(features);
        Ok(self.output.runner().map(&[features.into()])?[0].read()?)
    }

    /// The model's standard coordinates, from the mixture's.
    fn standard(&self, points: &Array) -> Array {
        let latents = &self.domain.latents;
        Array::from_fn(points.shape(), |row, i| latents.mean[i] + latents.sd[i] * points.at(row, i))
    }

    /// The log density over the model's standard coordinates, at each row of the mixture's.
    fn standard_density(&self, output: Array, points: &Array) -> Result<Array> {
        let mixture = self.domain.mixture();
        let log_volume: f64 = self.domain.latents.sd.iter().map(|sd| sd.ln()).sum();
        let ports = vec![Port::hot([1, mixture.dim]), Port::slow(output)];
        let density = Function::new(ports, self.model.execution(), move |inputs, _| {
            Ok(vec![mixture.log_density(inputs[1].clone(), inputs[0].clone()) - log_volume])
        })?;
        Ok(density.runner().map(&[points.clone().into()])?[0].read()?)
    }
}
