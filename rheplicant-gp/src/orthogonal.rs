//! Several outputs that mix independent processes along orthogonal directions (Bruinsma et al. 2020).

use std::f64::consts::TAU;

use faer::{Mat, MatRef};
use rheplicant::{Array, Error, Expr, Field, Result};
use rheplicant_infer::{ModelBuilder, Values};

use crate::{Fields, Kernel, Method, Points, Prediction, Regression, bare_model, fields};

/// Outputs `U f + noise`, all seen at the same points with the same noise.
///
/// The columns of `U` are orthonormal, so each process `f` is a [`Regression`] of its own, and the
/// cost grows only in proportion to their number. For any other mixing, use [`Kernel::mixing`].
#[derive(Clone, Debug)]
pub struct Orthogonal {
    mixing: Array,
    parts: Vec<Regression>,
    outside: Outside,
}

/// What no process can explain: the number of such values, and the sum of their squares.
#[derive(Clone, Debug)]
struct Outside {
    count: usize,
    squares: f64,
    noise: Expr,
}

impl Outside {
    fn log_evidence(&self, values: &Fields) -> Result<Field> {
        let sd = self.noise.eval(values, None)?;
        if sd.shape() != [1, 1] {
            return Err(Error::shape(
                "the noise",
                sd.describe(),
                "one number for orthogonal mixing",
            ));
        }
        Ok(match self.count {
            0 => Field::scalar(0.0),
            count => ((sd.square() * TAU).ln() * count as f64 + self.squares / sd.square()) * -0.5,
        })
    }
}

impl Orthogonal {
    /// `mixing` has a row for each output and a column for each of the `kernels`. `values` has a
    /// row for each output and a column for each point. `noise` is a standard deviation.
    pub fn new(
        mixing: Array,
        kernels: &[Kernel],
        points: &Points,
        values: &Array,
        noise: impl Into<Expr>,
    ) -> Result<Self> {
        let ([outputs, count], noise) = (values.shape(), noise.into());
        if mixing.shape() != [outputs, kernels.len()] || kernels.is_empty() {
            let ([rows, columns], wanted) = (mixing.shape(), kernels.len().max(1));
            let expected = format!("{outputs} x {wanted}, for the outputs and the kernels");
            return Err(Error::shape("the mixing matrix", format!("{rows} x {columns}"), expected));
        }
        let u = MatRef::from_row_major_slice(mixing.values(), outputs, kernels.len());
        let skew = u.transpose() * u - Mat::<f64>::identity(kernels.len(), kernels.len());
        if !skew.is_all_finite() || skew.norm_max() > 1e-10 {
            let expected = "made of orthonormal columns; or use `Kernel::mixing`";
            return Err(Error::setting("the mixing matrix", "not orthonormal", expected));
        }
        let y = MatRef::from_row_major_slice(values.values(), outputs, count);
        let inside = y.transpose() * u;
        let part = |(k, kernel): (usize, &Kernel)| {
            Regression::new(kernel.clone(), points.clone(), inside.col_as_slice(k), noise.clone())
        };
        let parts = kernels.iter().enumerate().map(part).collect::<Result<_>>()?;
        let squares = (y - u * inside.transpose()).squared_norm_l2();
        let outside = Outside { count: (outputs - kernels.len()) * count, squares, noise };
        Ok(Self { mixing, parts, outside })
    }

    /// Sets the method of every process.
    pub fn method(self, method: Method) -> Self {
        let parts = self.parts.into_iter().map(|part| part.method(method.clone())).collect();
        Self { parts, ..self }
    }

    /// The log density of all the values.
    pub fn log_evidence(&self, at: &Values) -> Result<f64> {
        let outside = self.outside.log_evidence(&fields(at))?.to_array()?.at(0, 0);
        self.parts.iter().try_fold(outside, |sum, part| Ok(sum + part.evidence(at)?.log_evidence))
    }

    /// As [`Regression::model`].
    pub fn model(&self) -> ModelBuilder {
        let add = |builder, (k, part): (usize, &Regression)| {
            part.add_to(builder, &format!("evidence_{k}"))
        };
        let builder = self.parts.iter().enumerate().fold(bare_model(), add);
        let (outside, names) = (self.outside.clone(), self.parts[0].names());
        builder.factor_with("evidence_outside", names.clone(), move |args| {
            outside.log_evidence(&names.iter().cloned().zip(args.iter().cloned()).collect())
        })
    }

    /// The mean and variance of each output at `points`.
    pub fn predict(&self, points: &Points, at: &Values) -> Result<Vec<Prediction>> {
        let parts = self.parts.iter().map(|part| part.predict(points, at));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let output = |row: usize| {
            let mixed = |term: fn(&Prediction, f64, usize) -> f64| {
                let each = || parts.iter().zip(self.mixing.row_values(row));
                (0..points.count()).map(|i| each().map(|(p, &u)| term(p, u, i)).sum()).collect()
            };
            Prediction {
                mean: mixed(|part, u, i| u * part.mean[i]),
                variance: mixed(|part, u, i| u * u * part.variance[i]),
                jitter: parts.iter().fold(0.0, |most, part| part.jitter.max(most)),
            }
        };
        Ok((0..self.mixing.shape()[0]).map(output).collect())
    }
}
