//! Chooses orthonormal rows, in a weighted metric.

use faer::Mat;
use rheplicant_infer::Root;

use super::Method;
use super::dictionary::inner;
use crate::{Error, Result, SQRT_EPSILON, add_scaled};

pub(super) struct Span<'a> {
    weights: &'a [f64],
    pub rows: Vec<Vec<f64>>,
}

impl<'a> Span<'a> {
    pub fn new(weights: &'a [f64]) -> Self {
        Self { weights, rows: Vec::new() }
    }

    fn norm(&self, row: &[f64]) -> f64 {
        inner(self.weights, row, row).sqrt()
    }

    /// Takes the span's rows from the `first` out of `row`, by modified Gram-Schmidt in two passes.
    fn deflate(&self, row: &mut [f64], first: usize) {
        for own in self.rows[first..].iter().chain(&self.rows[first..]) {
            add_scaled(row, -inner(self.weights, own, row), own);
        }
    }

    /// Adds what is new in `row`, and says whether there was anything. Its own length is the
    /// measure, since scores by hertz and by kelvin differ by any factor.
    pub fn push(&mut self, mut row: Vec<f64>) -> bool {
        let whole = self.norm(&row);
        self.deflate(&mut row, 0);
        let left = self.norm(&row);
        let is_new = left > SQRT_EPSILON * whole;
        self.rows.extend(is_new.then(|| row.iter().map(|value| value / left).collect()));
        is_new
    }

    /// The singular values of `bank`, and the mixture of its rows that belongs to each.
    pub fn singular(&self, bank: &[Vec<f64>]) -> Result<(Vec<f64>, Mat<f64>)> {
        let (weights, mut root) = (self.weights, Root::zero(bank.len()));
        root.absorb(
            weights.len(),
            |i, j| if weights[i] == 0.0 { 0.0 } else { weights[i] * bank[j][i] },
        );
        let svd = Mat::from_fn(bank.len(), bank.len(), |i, j| root.rows()[i][j]).svd();
        let svd = svd.map_err(|_| Error::NotFinite("a reduced basis"))?;
        Ok((svd.S().column_vector().iter().copied().collect(), svd.V().to_owned()))
    }

    /// Adds rows from what the span leaves of `bank`. Without a `size` to reach, it stops where
    /// they are weaker than `floor`.
    pub fn fill(
        &mut self,
        mut bank: Vec<Vec<f64>>,
        method: Method,
        size: Option<usize>,
        floor: f64,
    ) -> Result<()> {
        bank.iter_mut().for_each(|row| self.deflate(row, 0));
        let singular = (method == Method::Svd).then(|| self.singular(&bank)).transpose()?;
        for k in 0..bank.len() {
            let row = match &singular {
                Some((_, mixtures)) => {
                    let mut row = vec![0.0; self.weights.len()];
                    bank.iter()
                        .enumerate()
                        .for_each(|(j, own)| add_scaled(&mut row, mixtures[(j, k)], own));
                    row
                }
                None => {
                    let norms = bank.iter().map(|row| (self.norm(row), row));
                    norms.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are rows").1.clone()
                }
            };
            let wanted = size.map_or(self.norm(&row) > floor, |size| self.rows.len() < size);
            if !wanted || !self.push(row) {
                break;
            }
            if singular.is_none() {
                bank.iter_mut().for_each(|row| self.deflate(row, self.rows.len() - 1));
            }
        }
        Ok(())
    }
}
