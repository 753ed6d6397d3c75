//! The exact evidence `ln N(r; 0, C)`, with its analytic gradient (Rasmussen & Williams 2006, 5.9).

use std::f64::consts::TAU;

use burn::tensor::Tensor;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::inverse::{inverse, inverse_scratch};
use faer::{MatMut, MatRef, Par};
use rheplicant::{Field, Result, Shape, math};
use rheplicant_compile::{Error as OpError, HostOp, Operand};

use crate::cholesky;

/// For a row of residuals.
pub(crate) fn log_density(covariance: &Field, residual: &Field) -> Result<Field> {
    // The gradient by `C` is known whole, which is three times cheaper than one through `U`.
    let factor = cholesky::factor(&covariance.map(math::stop_gradient))?;
    Ok(Density.apply(&[covariance.tensor(), residual.tensor(), factor.tensor()])?.into())
}

/// The refusal of an operation that is itself a gradient.
pub(crate) fn no_second_derivative() -> OpError {
    OpError::Untraceable("the evidence of a Gaussian process has no second derivative here".into())
}

/// `U^T`, and `U^-T r`.
fn whitened<'a>(inputs: &[Operand<'a>]) -> (MatRef<'a, f64>, faer::Col<f64>) {
    let n = inputs[1].values.len();
    let lower = MatRef::from_column_major_slice(inputs[2].values, n, n);
    let mut white = faer::ColRef::from_slice(inputs[1].values).to_owned();
    lower.solve_lower_triangular_in_place(white.as_mat_mut());
    (lower, white)
}

/// From `C`, `r` and `U`.
#[derive(Debug, PartialEq)]
struct Density;

impl HostOp for Density {
    fn name(&self) -> &'static str {
        "the evidence of a Gaussian process"
    }

    fn shape(&self, _: &[Shape]) -> Result<Shape, String> {
        Ok([1, 1])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let ((lower, white), n) = (whitened(inputs), inputs[1].values.len());
        let log_det: f64 = (0..n).map(|i| lower[(i, i)].ln()).sum();
        out[0] = -0.5 * (white.squared_norm_l2() + n as f64 * TAU.ln()) - log_det;
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, OpError> {
        match index {
            2 => Ok(inputs[2].zeros_like()),
            _ => Ok(Slope { by_residual: index == 1 }.apply(inputs)? * cotangent),
        }
    }
}

/// From the same inputs, with `a = C^-1 r`: the gradient `-a` by `r`, or `(a a^T - C^-1) / 2` by `C`.
#[derive(Debug, PartialEq)]
struct Slope {
    by_residual: bool,
}

impl HostOp for Slope {
    fn name(&self) -> &'static str {
        "the gradient of a Gaussian process's evidence"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        Ok(inputs[usize::from(self.by_residual)])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let ((lower, mut a), n) = (whitened(inputs), inputs[1].values.len());
        lower.transpose().solve_upper_triangular_in_place(a.as_mat_mut());
        if self.by_residual {
            return out.iter_mut().zip(a.iter()).for_each(|(out, a)| *out = -a);
        }
        let mut memory = MemBuffer::new(inverse_scratch::<f64>(n, Par::Seq));
        let half = MatMut::from_column_major_slice_mut(out, n, n);
        inverse(half, lower, Par::Seq, MemStack::new(&mut memory));
        // `C` is symmetric, so one triangle can carry the gradient of both.
        let a: Vec<f64> = a.iter().copied().collect();
        for (i, row) in out.chunks_mut(n).enumerate() {
            row[i..].iter_mut().zip(&a[i..]).for_each(|(entry, b)| *entry = a[i] * b - *entry);
            row[i] *= 0.5;
        }
    }

    fn backward(
        &self,
        _: usize,
        _: &[Tensor<2>],
        _: Tensor<2>,
        _: Tensor<2>,
    ) -> Result<Tensor<2>, OpError> {
        Err(no_second_derivative())
    }
}
