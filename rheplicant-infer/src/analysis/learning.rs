//! What a network needs of a model: a loss for each cell, simulations in bulk, and a way back.

use std::ops::Range;

use burn::tensor::Tensor;
use rayon::prelude::*;
use rheplicant::{Array, Batch, Execution, Field, Key};

use crate::error::require;
use crate::latent::{dimension, label};
use crate::posterior::check_size;
use crate::target::Point;
use crate::{Error, Function, Model, Posterior, Problem, Result, Site, Target, Values};

/// Under this fraction of effective draws, an approximation fails the verdict. A Gaussian whose mean
/// is off by 0.83 standard deviations has it.
const MIN_EFFICIENCY: f64 = 0.5;

/// Draws from the priors with the noisy data that they give, one in each row.
#[derive(Clone, Debug)]
pub struct Pairs {
    /// The latents, flat, in physical units.
    pub values: Array,
    /// The latents in standard coordinates.
    pub standard: Array,
    /// The waterfalls, flat, with zero under flags.
    pub data: Array,
}

impl Site {
    /// The part of each of `sites` in a flat `row`, in that site's shape.
    pub fn split(row: &Tensor<2>, sites: &[Self]) -> Vec<Tensor<2>> {
        crate::rows::split(row, sites)
    }
}

impl Model {
    /// How the model's functions run.
    pub fn execution(&self) -> &Execution {
        &self.joint.execution
    }

    /// From the latents' physical values to each cell's misfit, in units of the noise. If the noise
    /// level varies, the logarithm of its varying part is a second output. Both are zero under flags.
    pub fn cell_misfit(&self) -> Result<Function> {
        Ok(self.joint.function(Vec::new(), |joint, values, device| {
            let (prediction, scale) = joint.observe(&joint.space.named(values), device)?;
            let precision = joint.likelihood.precision(scale.as_ref(), device);
            let misfit = joint.likelihood.misfit(&prediction, &precision);
            let level = scale.map(|scale| scale.ln().expand(prediction.shape()));
            Ok(std::iter::once(misfit).chain(level).collect())
        })?)
    }

    /// The number of data in each sample that are not flagged.
    pub fn n_data_by_sample(&self) -> Vec<usize> {
        let ([samples, channels], weight) = (self.data().shape(), &self.joint.likelihood.weight);
        (0..samples).map(|t| (0..channels).filter(|&n| weight.at(t, n) > 0.0).count()).collect()
    }

    /// Refuses a model whose posterior is not that of its simulations: one that lacks a prior, or
    /// has a factor, which no draw from the priors would feel.
    pub fn check_simulable(&self) -> Result<()> {
        self.prior_predictive(Key::new(0))?;
        let factors = crate::error::quoted(self.joint.space.factors.iter().map(|f| &f.targets[0]));
        let expected = "empty for simulations to stand for the model; put them in the priors";
        require(factors.is_empty(), "the list of factors", factors, expected)
    }

    /// The draws of [`prior_predictive`](Self::prior_predictive) with these numbers, with noise, as
    /// one batch.
    pub fn simulate_pairs(&self, draws: Range<usize>, key: Key) -> Result<Pairs> {
        self.check_simulable()?;
        let (shape, dim, count) = (self.data().shape(), dimension(self.sites()), draws.len());
        let cells = shape[0] * shape[1];
        let most = (1 << 28) / (cells + dim);
        let expected = format!("between 1 and {most} at a time for this model");
        require((1..=most).contains(&count), "the number of simulations", count, &expected)?;
        let mut streams: Vec<_> = draws.map(|draw| key.child(draw as u64).stream()).collect();
        let standard = streams.iter_mut().flat_map(|stream| self.draw_prior(stream)).collect();
        let standard = Array::new([count, dim], standard)?;
        let values = self.to_physical_rows(&standard)?;
        let inputs = self.by_site(&values);
        let mean = self.joint.predict.runner().map(&inputs)?[0].read()?;
        let precision = self.joint.precision()?;
        let ([height, width], precision) =
            (precision.outputs()[0], precision.runner().map(&inputs)?[0].read()?);
        let mut data = mean.into_values();
        let nights = data.par_chunks_mut(cells).zip(streams).enumerate();
        nights.for_each(|(draw, (night, mut stream))| {
            let white = Array::from_fn(shape, |_, _| stream.normal());
            let whitener = self.joint.likelihood.whitener.as_ref();
            let noise = whitener.map_or(white.clone(), |whitener| whitener.colour(&white));
            for (cell, (value, noise)) in night.iter_mut().zip(noise.values()).enumerate() {
                let at = cell / shape[1] % height * width + cell % shape[1] % width;
                *value = match precision.at(draw, at) {
                    0.0 => 0.0,
                    precision => *value + noise / precision,
                };
            }
        });
        if let Some(draw) = data.iter().position(|value| !value.is_finite()).map(|at| at / cells) {
            let cause = self.explain(standard.row_values(draw)).unwrap_or_default();
            let found = format!("not finite at a draw from the priors ({cause})");
            require(false, "the simulation", found, "finite; narrow the priors")?;
        }
        Ok(Pairs { values, standard, data: Array::new([count, cells], data)? })
    }

    /// [`to_physical`](Self::to_physical) for each row, as flat vectors.
    pub fn to_physical_rows(&self, standard: &Array) -> Result<Array> {
        let ([count, found], dim) = (standard.shape(), dimension(self.sites()));
        require(found == dim, "the length of a point", found, &dim.to_string())?;
        let parts = self.physical()?.runner().map(&self.by_site(standard))?;
        let parts = parts.iter().map(Batch::read).collect::<Result<Vec<_>, _>>()?;
        let rows = (0..count).flat_map(|row| parts.iter().flat_map(move |p| p.row_values(row)));
        Ok(Array::new([count, dim], rows.copied().collect())?)
    }

    /// What turns a log density over standard coordinates into one over physical values, at `at`.
    pub fn log_standard_jacobian(&self, at: &Values) -> Result<f64> {
        self.check_simulable()?;
        let (space, point) = (&self.joint.space, self.to_standard(at)?);
        let standard: Vec<_> = space.fields(&point).values().map(Field::tensor).collect();
        let physical = space.log_prior(&space.fields(&space.flatten(at)?))?;
        Ok((physical - space.standard_log_prior(&standard)?).to_array()?.at(0, 0))
    }

    /// The posterior that an approximation's independent draws stand for: a row of `standard` for
    /// each, with the approximation's log density. Importance weights judge it, and change no draw.
    pub fn approximated(&self, engine: &str, standard: &Array, log_q: &[f64]) -> Result<Posterior> {
        let [count, dim] = standard.shape();
        check_size(1, count, dim)?;
        require(log_q.len() == count, "the number of densities", log_q.len(), "one for each draw")?;
        let values = self.to_physical_rows(standard)?.into_values();
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let error = rheplicant::Error::setting("a draw", values[at], "finite");
            return Err(Error::Latent { latent: label(self.sites(), at % dim), error });
        }
        let mut evaluator = self.evaluator()?;
        let density = |row| Ok(Point::new(&mut *evaluator, standard.row_values(row).into())?.value);
        let log_p = (0..count).map(density).collect::<Result<Vec<_>>>()?;
        let ratios = || log_p.iter().zip(log_q).map(|(p, q)| p - q);
        let top = ratios().fold(f64::MIN, f64::max);
        let total = |power: f64| ratios().map(|ratio| (power * (ratio - top)).exp()).sum::<f64>();
        let efficiency = (total(1.0).powi(2) / total(2.0) / count as f64).max(0.0);

        let mut posterior = Posterior::independent(engine, self.sites(), 1, values);
        posterior.record_density(log_p);
        posterior.statistics.insert("log_q", log_q.to_vec());
        match efficiency < MIN_EFFICIENCY {
            true => posterior.problems.push(Problem::Inefficient { efficiency }),
            false => posterior.notes.push(format!(
                "This is an approximation. As importance samples, its draws are worth {:.0}% of \
                 their number.",
                100.0 * efficiency
            )),
        }
        posterior.assess(self)
    }

    /// The columns of each latent.
    fn by_site(&self, rows: &Array) -> Vec<Batch> {
        let part = |range: &Range<usize>| {
            Array::from_fn([rows.shape()[0], range.len()], |row, i| rows.at(row, range.start + i))
        };
        self.sites().iter().map(|site| part(&site.range).into()).collect()
    }
}
