//! Distributions of several numbers at once.

use faer::{Mat, Side};
use rheplicant::slices::{dot, log_sum_exp};
use rheplicant::{Array, Error, Result, Stream};

use super::Distribution;
use super::density::gamma_coordinate;
use super::family::Family;
use super::real::Dual;
use super::special::ln_gamma;

/// The most elements of a latent whose prior needs a square matrix.
pub(super) const MAX_COUPLED: usize = 4096;
/// How far from 1 the sum of shares that were written down may be.
pub(super) const SUM_TOLERANCE: f64 = 1e-6;

/// A covariance matrix as `L L^T`.
#[derive(Debug)]
pub(crate) struct Cholesky {
    pub lower: Array,
    pub inverse: Array,
    /// Of `L`.
    pub log_det: f64,
}

impl Cholesky {
    pub fn new(covariance: &Array) -> Result<Self> {
        const NAME: &str = "the covariance";
        let [rows, columns] = covariance.shape();
        if rows != columns || !(1..=MAX_COUPLED).contains(&rows) {
            let expected = format!("square, with 1 to {MAX_COUPLED} rows");
            return Err(Error::shape(NAME, format!("{rows} x {columns}"), expected));
        }
        let matrix = Mat::from_fn(rows, rows, |i, j| covariance.at(i, j));
        let is_symmetric = |&(i, j): &(usize, usize)| {
            let scale = matrix[(i, i)].abs().sqrt() * matrix[(j, j)].abs().sqrt();
            (matrix[(i, j)] - matrix[(j, i)]).abs() <= 1e-6 * scale
        };
        let mut pairs = (0..rows).flat_map(|i| (0..=i).map(move |j| (i, j)));
        if let Some((i, j)) = pairs.find(|pair| !is_symmetric(pair)) {
            let name = format!("{NAME} in row {i}, column {j}");
            return Err(Error::setting(
                name,
                matrix[(i, j)],
                "finite, and equal to its mirror image",
            ));
        }
        let factor = matrix.llt(Side::Lower);
        let factor = factor.map_err(|_| Error::setting(NAME, "singular", "positive definite"))?;
        let (lower, mut inverse) = (factor.L(), Mat::<f64>::identity(rows, rows));
        lower.solve_lower_triangular_in_place(inverse.as_mut());
        Ok(Self {
            lower: Array::from_fn([rows; 2], |i, j| if j <= i { lower[(i, j)] } else { 0.0 }),
            inverse: Array::from_fn([rows; 2], |i, j| inverse[(i, j)]),
            log_det: (0..rows).map(|i| lower[(i, i)].ln()).sum(),
        })
    }

    pub fn len(&self) -> usize {
        self.lower.shape()[0]
    }

    /// `L z`.
    pub fn colour(&self, z: &[f64]) -> Vec<f64> {
        (0..z.len()).map(|i| dot(&self.lower.row_values(i)[..=i], &z[..=i])).collect()
    }

    /// `L^-1 x`.
    pub fn whiten(&self, x: &[f64]) -> Vec<f64> {
        (0..x.len()).map(|i| dot(&self.inverse.row_values(i)[..=i], &x[..=i])).collect()
    }
}

/// A Gaussian over several numbers. A point of another length has a density of NaN.
#[derive(Debug)]
pub struct MultivariateNormal {
    mean: Vec<f64>,
    factor: Cholesky,
}

impl MultivariateNormal {
    /// The covariance must be symmetric and positive definite, with at most 4096 rows.
    pub fn new(mean: impl Into<Vec<f64>>, covariance: &Array) -> Result<Self> {
        let (mean, factor) = (mean.into(), Cholesky::new(covariance)?);
        if mean.len() != factor.len() {
            return Err(Error::shape("the mean's length", mean.len(), factor.len()));
        }
        Ok(Self { mean, factor })
    }

    fn whiten(&self, x: &[f64]) -> Vec<f64> {
        if x.len() != self.mean.len() {
            return vec![f64::NAN; self.mean.len()];
        }
        self.factor.whiten(&x.iter().zip(&self.mean).map(|(x, mean)| x - mean).collect::<Vec<_>>())
    }

    /// The log density.
    pub fn log_density(&self, x: &[f64]) -> f64 {
        let each = |&z: &f64| Distribution::normal(0.0, 1.0).log_density(z);
        self.whiten(x).iter().map(each).sum::<f64>() - self.factor.log_det
    }

    /// The derivative of the log density by `x`, which is minus that by the mean.
    pub fn gradient(&self, x: &[f64]) -> Vec<f64> {
        let (white, inverse) = (self.whiten(x), &self.factor.inverse);
        let element = |j| -(j..white.len()).map(|i| inverse.at(i, j) * white[i]).sum::<f64>();
        (0..white.len()).map(element).collect()
    }

    /// The derivative of the log density by each entry of the covariance, taken on its own.
    pub fn covariance_gradient(&self, x: &[f64]) -> Array {
        let (pull, inverse, len) = (self.gradient(x), &self.factor.inverse, self.mean.len());
        Array::from_fn([len; 2], |i, j| {
            let precision: f64 = (i.max(j)..len).map(|k| inverse.at(k, i) * inverse.at(k, j)).sum();
            0.5 * (pull[i] * pull[j] - precision)
        })
    }

    /// One draw.
    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let mut white = self.mean.clone();
        stream.fill_normal(&mut white);
        self.factor.colour(&white).iter().zip(&self.mean).map(|(step, mean)| mean + step).collect()
    }
}

/// Positive shares that add up to 1: independent gamma variables, each over their sum.
#[derive(Clone, Debug, PartialEq)]
pub struct Dirichlet(Vec<f64>);

impl Dirichlet {
    /// The mean shares are in proportion to these two or more positive numbers.
    pub fn new(concentration: impl Into<Vec<f64>>) -> Result<Self> {
        let concentration = concentration.into();
        if concentration.len() < 2 {
            return Err(Error::setting("the number of shares", concentration.len(), "at least 2"));
        }
        let check = |&value: &f64| Error::require_positive("a concentration", value).map(drop);
        concentration.iter().try_for_each(check).map(|()| Self(concentration))
    }

    fn parts(&self) -> impl Iterator<Item = Distribution> {
        self.0.iter().map(|&shape| Distribution::gamma(shape, 1.0))
    }

    /// The log density of all shares but one. It is minus infinity unless they add up to 1.
    pub fn log_density(&self, x: &[f64]) -> f64 {
        let total: f64 = x.iter().sum();
        let parts: f64 = self.parts().zip(x).map(|(part, &x)| part.log_density(x)).sum();
        match (total - 1.0).abs() {
            _ if x.len() != self.0.len() => f64::NAN,
            SUM_TOLERANCE.. => f64::NEG_INFINITY,
            _ => parts + total + ln_gamma(self.0.iter().sum::<f64>()),
        }
    }

    /// The derivatives of the log density by each share, taken on its own, and by each concentration.
    pub fn gradient(&self, x: &[f64]) -> [Vec<f64>; 2] {
        let Dual(_, [shared]) = ln_gamma(Dual::variable(self.0.iter().sum(), 0));
        let parts = self.parts().zip(x).map(|(part, &x)| part.gradient(x));
        let (by_x, by_args) = parts.map(|g| (g.by_value + 1.0, g.by_args[0] + shared)).unzip();
        [by_x, by_args]
    }

    /// One draw.
    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        // In logarithms, since small concentrations give gamma variables that underflow.
        let log = |&shape: &f64| gamma_coordinate(Family::Gamma.draw(stream, [shape; 4]), shape)[0];
        let logs: Vec<_> = self.0.iter().map(log).collect();
        let total = log_sum_exp(&logs);
        logs.iter().map(|log| (log - total).exp()).collect()
    }
}
