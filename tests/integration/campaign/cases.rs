//! Random linear nights, and their batch fit as one dense Gaussian.

use std::f64::consts::TAU;

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use rheplicant::{Array, Field, Mask, Stream};
use rheplicant_campaign::*;
use rheplicant_infer::{Latent, NoiseModel, Prior, Values};

use crate::support::*;

pub fn random(stream: &mut Stream, shape: [usize; 2]) -> Array {
    Array::from_fn(shape, |_, _| stream.normal())
}

pub fn below(stream: &mut Stream, count: usize) -> usize {
    (stream.uniform() * count as f64) as usize
}

pub fn log_normal(residual: &[f64], covariance: &Mat<f64>) -> f64 {
    let (factor, column) =
        (covariance.llt(Side::Lower).unwrap(), Mat::from_fn(residual.len(), 1, |i, _| residual[i]));
    let solved = factor.solve(&column);
    (0..residual.len())
        .map(|i| -0.5 * (residual[i] * solved[(i, 0)] + TAU.ln()) - factor.L()[(i, i)].ln())
        .sum()
}

/// `data = offset + design theta + patterns nuisance + noise`, with NaN under every flag.
#[derive(Clone)]
pub struct Case {
    pub design: Array,
    pub patterns: Array,
    pub offset: Array,
    pub sigma: Vec<f64>,
    pub data: Array,
    pub kept: Vec<bool>,
}

impl Case {
    pub fn new(stream: &mut Stream, [globals, nuisances]: [usize; 2]) -> Self {
        // Some nights have fewer cells than unknowns, and some are wholly flagged.
        let (cells, share) = (1 + below(stream, 12), [0.0, 0.3, 0.3, 0.3, 1.0][below(stream, 5)]);
        let kept: Vec<_> = (0..cells).map(|_| stream.uniform() >= share).collect();
        let mut masked = |width| {
            Array::from_fn(
                [cells, width],
                |i, _| if kept[i] { 2.0 * stream.normal() } else { f64::NAN },
            )
        };
        let [design, patterns, offset, data] = [globals, nuisances, 1, 1].map(&mut masked);
        let sigma = (0..cells).map(|_| 0.2 + stream.uniform()).collect();
        Self { design, patterns, offset, sigma, data, kept }
    }

    pub fn night(&self, id: impl ToString) -> Night {
        let flags = Mask::from_fn(self.data.shape(), |i, _| !self.kept[i]);
        let noise = NoiseModel::homoscedastic(Field::per_sample(&self.sigma[..])).flagged(flags);
        Night::new(&self.data, &noise).unwrap().id(id.to_string())
    }

    pub fn term(&self, parts: &Factorization, night: &Night) -> Term {
        let matrices = [("theta", self.design.clone()), ("air", self.patterns.clone())];
        Compressor::of_matrices(parts, matrices, Some(self.offset.clone()))
            .unwrap()
            .compress(night)
            .unwrap()
    }
}

/// The density of all the data. `covariance` is that of an element of the nuisance on two nights,
/// and `theta_sd` integrates the globals out about `theta`.
pub fn batch(
    cases: &[Case],
    theta: &[f64],
    theta_sd: f64,
    mean: f64,
    covariance: impl Fn(usize, usize) -> f64,
) -> f64 {
    let cells = cases
        .iter()
        .enumerate()
        .flat_map(|(e, case)| (0..case.kept.len()).filter(|&i| case.kept[i]).map(move |i| (e, i)));
    let cells: Vec<_> = cells.collect();
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let residual = |&(e, i): &(usize, usize)| {
        let Case { design, patterns, offset, data, .. } = &cases[e];
        data.at(i, 0)
            - offset.at(i, 0)
            - dot(design.row_values(i), theta)
            - mean * patterns.row_values(i).iter().sum::<f64>()
    };
    let matrix = Mat::from_fn(cells.len(), cells.len(), |a, b| {
        let [(e, i), (f, j)] = [cells[a], cells[b]];
        f64::from(a == b) * cases[e].sigma[i].powi(2)
            + covariance(e, f)
                * dot(cases[e].patterns.row_values(i), cases[f].patterns.row_values(j))
            + theta_sd.powi(2) * dot(cases[e].design.row_values(i), cases[f].design.row_values(j))
    });
    log_normal(&cells.iter().map(residual).collect::<Vec<_>>(), &matrix)
}

/// `theta` is declared before `air`, against the alphabet.
pub fn theta_and_air([globals, nuisances]: [usize; 2], air: Prior) -> FactorizationBuilder {
    Factorization::builder()
        .latent("theta", Latent::new(Prior::normal(0.0, 1.7)).shape([1, globals]))
        .latent("air", Latent::new(air).shape([1, nuisances]))
}

pub fn bag(sizes: [usize; 2]) -> Factorization {
    theta_and_air(sizes, Prior::normal(0.4, 2.5)).per_night("air").build().unwrap()
}

pub fn memory_of(parts: &Factorization, cases: &[Case]) -> Memory {
    let mut memory = Memory::new(parts);
    cases
        .iter()
        .enumerate()
        .for_each(|(id, case)| memory.remember(case.term(parts, &case.night(id))).unwrap());
    memory
}

pub fn at(theta: &Array) -> Values {
    Values::from([("theta".into(), theta.clone())])
}

#[track_caller]
pub fn same(what: &str, got: f64, want: f64) {
    close(what, &[got, 1.0], &[want, 1.0], 1e-10);
}
