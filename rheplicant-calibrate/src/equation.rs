//! The calibration equation, as a model that is linear in five Legendre series.

use std::ops::Range;

use burn::module::Module;
use rheplicant::slices::dot;
use rheplicant::{Array, Execution, Field, Grid, Operator, Parameter, State, Varies};
use rheplicant_infer::{Model, NoiseModel, Prior};

use crate::Result;
use crate::source::Channel;

/// The names of the five spectra, in the order of every list of them. All but `scale` are in kelvin.
pub const SPECTRA: [&str; 5] = ["scale", "offset", "t_unc", "t_cos", "t_sin"];

/// The width of the normal prior, about zero, on each coefficient of each spectrum.
pub(crate) const PRIOR_SD: [f64; 5] = [3.0, 1e3, 1e3, 1e3, 1e3];

/// The number of Legendre terms in each spectrum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// In the scale, and in the offset.
    pub scale: usize,
    /// In each of the three noise waves.
    pub waves: usize,
}

impl Terms {
    /// The number of coefficients in all.
    pub fn unknowns(self) -> usize {
        2 * self.scale + 3 * self.waves
    }

    /// Where each spectrum's coefficients lie among all of them.
    pub fn ranges(self) -> [Range<usize>; 5] {
        let mut end = 0;
        [self.scale, self.scale, self.waves, self.waves, self.waves].map(|count| {
            end += count;
            end - count..end
        })
    }

    /// The five spectra in a channel where the Legendre polynomials are `basis`.
    pub(crate) fn spectra(self, coefficients: &[f64], basis: &[f64]) -> [f64; 5] {
        self.ranges().map(|range| dot(&coefficients[range], basis))
    }

    /// The derivative by each coefficient of a sum of the spectra with these `weights`.
    pub(crate) fn gradient(self, weights: [f64; 5], basis: &[f64]) -> impl Iterator<Item = f64> {
        let parts = self.ranges().into_iter().zip(weights);
        parts.flat_map(|(range, weight)| basis[..range.len()].iter().map(move |p| weight * p))
    }
}

impl Channel {
    /// What multiplies each spectrum, on the side of the equation that has the unknowns.
    pub(crate) fn weights(&self, t_noise: f64) -> [f64; 5] {
        let [unc, cos, sin] = self.waves;
        [t_noise * self.ratio, -1.0, -unc, -cos, -sin]
    }
}

/// One equation: `value = weights . spectra`, to within `sigma` kelvin.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub load: usize,
    pub channel: usize,
    pub weights: [f64; 5],
    pub value: f64,
    pub sigma: f64,
}

#[derive(Module, Debug)]
struct Receiver {
    scale: Parameter,
    offset: Parameter,
    t_unc: Parameter,
    t_cos: Parameter,
    t_sin: Parameter,
    /// For each spectrum, by load and channel.
    #[module(skip)]
    weights: [Array; 5],
}

impl Operator for Receiver {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let spectra = [&self.scale, &self.offset, &self.t_unc, &self.t_cos, &self.t_sin];
        let mut sum = Field::scalar(0.0);
        for ((spectrum, name), weights) in spectra.into_iter().zip(SPECTRA).zip(&self.weights) {
            sum =
                sum + spectrum.on(state, name, Varies::InFreq)? * Field::per_cell(weights.clone());
        }
        state.with_data(sum)
    }
}

/// The model of `rows`, on a grid with a sample for each load. A cell with no row is flagged.
pub(crate) fn model(
    grid: &Grid,
    rows: &[Row],
    terms: Terms,
    execution: &Execution,
) -> Result<Model> {
    let shape @ [loads, channels] = grid.shape();
    let table = |empty: f64, pick: &dyn Fn(&Row) -> f64| {
        let mut cells = vec![empty; loads * channels];
        rows.iter().for_each(|row| cells[row.load * channels + row.channel] = pick(row));
        Array::from_fn(shape, |load, channel| cells[load * channels + channel])
    };
    let [scale, offset, t_unc, t_cos, t_sin] = SPECTRA.map(|_| grid.over_band(|_| 0.0).into());
    let weights = std::array::from_fn(|k| table(0.0, &|row| row.weights[k]));
    let noise = NoiseModel::homoscedastic(table(f64::INFINITY, &|row| row.sigma));
    let receiver = Receiver { scale, offset, t_unc, t_cos, t_sin, weights };
    let mut builder = Model::builder(receiver, &State::new(grid))
        .execution(execution.clone())
        .observe(table(0.0, &|row| row.value), noise);
    for ((name, sd), range) in SPECTRA.into_iter().zip(PRIOR_SD).zip(terms.ranges()) {
        let latent = rheplicant_infer::Latent::new(Prior::normal(0.0, sd)).shape([1, range.len()]);
        builder = builder.latent(name, latent).bind(name, format!("legendre({name})").parse()?);
    }
    Ok(builder.build()?)
}
