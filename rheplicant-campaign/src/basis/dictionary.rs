//! The arrays of a reduced basis, which an archive stores.

use rheplicant::{Array, Shape};
use rheplicant_infer::Values;

use crate::{Column, Digest, Support, add_scaled};

#[derive(Clone, Debug)]
pub(crate) struct Dictionary {
    /// Of the prediction.
    pub shape: Shape,
    /// In the units of the data, and orthonormal once multiplied by the weights.
    pub rows: Array,
    pub weights: Array,
    /// The latents that move the prediction, at the reference point.
    pub reference: Values,
    pub support: Support,
    /// The coefficients at each probe, of which the reference point is the first.
    pub probes: Array,
    pub fingerprint: String,
}

/// The product of `a` and `b` in the metric of `weights`. A weight of zero hides a NaN.
pub(super) fn inner(weights: &[f64], a: &[f64], b: &[f64]) -> f64 {
    let term = |(w, (a, b)): (&f64, (&f64, &f64))| if *w == 0.0 { 0.0 } else { (w * a) * (w * b) };
    weights.iter().zip(a.iter().zip(b)).map(term).sum()
}

impl Dictionary {
    pub fn size(&self) -> usize {
        self.rows.shape()[0]
    }

    /// The columns that a term has for the coefficients, less those of the reference point.
    pub fn column(&self) -> Column {
        ("basis coefficients".into(), [1, self.size()])
    }

    pub fn each_row(&self) -> impl Iterator<Item = &[f64]> {
        self.rows.values().chunks(self.rows.shape()[1])
    }

    pub fn reference_coefficients(&self) -> &[f64] {
        self.probes.row_values(0)
    }

    pub fn norm(&self, values: &[f64]) -> f64 {
        inner(self.weights.values(), values, values).sqrt()
    }

    pub fn project(&self, values: &[f64]) -> Vec<f64> {
        self.each_row().map(|row| inner(self.weights.values(), row, values)).collect()
    }

    pub fn expand(&self, coefficients: &[f64]) -> Vec<f64> {
        let mut values = vec![0.0; self.rows.shape()[1]];
        self.each_row().zip(coefficients).for_each(|(row, &c)| add_scaled(&mut values, c, row));
        values
    }

    /// The part of `values` that lies outside the basis.
    pub fn loss(&self, values: &[f64]) -> Vec<f64> {
        values
            .iter()
            .zip(self.expand(&self.project(values)))
            .map(|(all, kept)| all - kept)
            .collect()
    }

    pub fn digest(&self) -> String {
        let parts = [self.rows.values(), self.weights.values(), self.reference_coefficients()];
        parts.into_iter().fold(Digest::default(), Digest::numbers).to_string()
    }
}
