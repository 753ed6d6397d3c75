//! The chain at fixed globals, where the Kalman filter gives its smoother and its gradient.

use std::f64::consts::TAU;

use rheplicant::Array;
use rheplicant_infer::kalman::{Derivatives, Kalman, StateSpace};

use super::{Chain, Law};
use crate::{add_scaled, dot};

/// A nuisance on each night, given all the nights. Each array has a row for each night, in the order
/// in which they were added, and a column for each element.
#[derive(Clone, Debug, PartialEq)]
pub struct Smoothed {
    /// The mean.
    pub mean: Array,
    /// The variance.
    pub variance: Array,
}

/// One thread's working memory.
#[derive(Default)]
pub(crate) struct Scratch(Kalman);

struct States<'a> {
    chain: &'a Chain,
    law: &'a Law,
    coordinates: &'a [f64],
}

impl States<'_> {
    fn rows(&self, step: usize) -> &[Vec<f64>] {
        self.chain.steps[step].night.map_or(&[], |night| &self.chain.rows[night])
    }
}

impl StateSpace for States<'_> {
    fn dim(&self) -> usize {
        self.law.width
    }

    fn steps(&self) -> usize {
        self.chain.steps.len()
    }

    fn start(&self, mean: &mut [f64], covariance: &mut [f64]) {
        mean.copy_from_slice(self.law.first_departure());
        let diagonal = covariance.iter_mut().step_by(self.law.width + 1);
        diagonal.zip(self.law.first_sd()).for_each(|(variance, sd)| *variance = sd * sd);
    }

    fn transition(&self, step: usize, a: &mut [f64], q: &mut [f64]) {
        self.law.step(self.chain.steps[step].gap, a, |i, sd| q[i * (self.law.width + 1)] = sd * sd);
    }

    fn count(&self, step: usize) -> usize {
        self.rows(step).len()
    }

    fn observation(&self, step: usize, index: usize, row: &mut [f64]) -> (f64, f64) {
        let (own, rest) = self.rows(step)[index].split_at(self.law.width);
        row.copy_from_slice(own);
        (
            rest[self.coordinates.len()] - dot(rest, self.coordinates) - dot(own, self.law.level()),
            1.0,
        )
    }
}

struct Gradient<'a> {
    states: &'a States<'a>,
    by_coordinates: &'a mut [f64],
    by_law: &'a mut [f64],
}

impl Derivatives for Gradient<'_> {
    fn observation(&mut self, step: usize, index: usize, by_value: f64, _: f64) {
        let (own, rest) = self.states.rows(step)[index].split_at(self.states.law.width);
        add_scaled(self.by_coordinates, -by_value, rest);
        add_scaled(self.by_law, -by_value, own);
    }

    fn transition(&mut self, step: usize, a: &[f64], by_a: &[f64], by_q: &[f64]) {
        self.states.law.pull(self.states.chain.steps[step].gap, a, by_a, by_q, self.by_law);
    }

    fn start(&mut self, by_mean: &[f64], by_covariance: &[f64]) {
        let width = self.states.law.width;
        for (i, sd) in self.states.law.first_sd().iter().enumerate() {
            self.by_law[width + i] += 2.0 * sd * by_covariance[i * (width + 1)];
            self.by_law[2 * width + i] += by_mean[i];
        }
    }
}

impl Chain {
    /// The log-likelihood. Its gradient by the coordinates, and then by the law's values, goes to `by`.
    pub fn evaluate(
        &self,
        law: &Law,
        coordinates: &[f64],
        by: Option<&mut [f64]>,
        Scratch(kalman): &mut Scratch,
    ) -> f64 {
        let states = States { chain: self, law, coordinates };
        // The rows are not data, so the filter's normalisation of them is taken back.
        let rest =
            self.rest.value(coordinates) + 0.5 * TAU.ln() * (self.rows.len() * law.width) as f64;
        let Some(by) = by else { return rest + kalman.filter(&states) };
        by.fill(0.0);
        let (by_coordinates, by_law) = by.split_at_mut(coordinates.len());
        for row in self.rest.root.rows() {
            add_scaled(by_coordinates, row[coordinates.len()] - dot(row, coordinates), row);
        }
        rest + kalman.gradient(&states, &mut Gradient { states: &states, by_coordinates, by_law })
    }

    /// The elements `wanted` of the nuisances.
    pub fn smooth(
        &self,
        law: &Law,
        coordinates: &[f64],
        wanted: std::ops::Range<usize>,
    ) -> Smoothed {
        let mut moments = vec![Vec::new(); self.rows.len()];
        Kalman::default().smooth(
            &States { chain: self, law, coordinates },
            |step, mean, covariance| {
                let of = |i: usize| [law.level()[i] + mean[i], covariance[i * (law.width + 1)]];
                if let Some(night) = self.steps[step].night {
                    moments[night] = wanted.clone().map(of).collect();
                }
            },
        );
        let [mean, variance] = [0, 1].map(|moment| {
            Array::from_fn([moments.len(), wanted.len()], |night, i| moments[night][i][moment])
        });
        Smoothed { mean, variance }
    }
}
