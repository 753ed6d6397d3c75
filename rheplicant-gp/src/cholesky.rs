//! The Cholesky factor `C = U^T U` and solves with it, as steps of tensor code.
//!
//! `U` row by row is `faer`'s lower factor column by column, so nothing is transposed on the way.

use burn::tensor::Tensor;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, MatRef, Par};
use rheplicant::{Array, Error, Field, Result, Shape};
use rheplicant_compile::{Error as OpError, HostOp, Operand};

/// What is added to the diagonal, as a fraction of its mean, until the factorisation succeeds.
pub(crate) const JITTERS: [f64; 8] = [0.0, 1e-10, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4];

/// Writes `U`, and returns the jitter that it took, or the row at which the largest failed.
fn factorise(matrix: &[f64], n: usize, out: &mut [f64]) -> Result<f64, usize> {
    let mean = matrix.iter().step_by(n + 1).sum::<f64>() / n as f64;
    let scratch = cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default());
    let (mut memory, mut failed) = (MemBuffer::new(scratch), 0);
    for jitter in JITTERS.into_iter().filter(|_| mean > 0.0 && mean.is_finite()) {
        out.copy_from_slice(matrix);
        out.iter_mut().step_by(n + 1).for_each(|entry| *entry += jitter * mean);
        let (lower, stack) =
            (MatMut::from_column_major_slice_mut(out, n, n), MemStack::new(&mut memory));
        match cholesky_in_place(lower, Default::default(), Par::Seq, stack, Default::default()) {
            Ok(_) => {
                out.chunks_mut(n).enumerate().for_each(|(i, row)| row[..i].fill(0.0));
                return Ok(jitter);
            }
            Err(LltError::NonPositivePivot { index }) => failed = index,
        }
    }
    Err(failed)
}

/// On the host: `U`, and the jitter that it took.
pub(crate) fn checked(covariance: &Field) -> Result<(Field, f64)> {
    let (matrix, n) = (covariance.to_array()?, covariance.shape()[0]);
    let name = format!("the kernel matrix of {n} points");
    if let Some(at) = matrix.values().iter().position(|value| !value.is_finite()) {
        let found = format!("{} between points {} and {}", matrix.values()[at], at / n, at % n);
        return Err(Error::setting(
            name,
            found,
            "finite; check the hyperparameters and their units",
        ));
    }
    let slack = |i, j| 1e-10 * (matrix.at(i, i) * matrix.at(j, j)).abs().sqrt();
    let mut pairs = (0..n).flat_map(|i| (0..i).map(move |j| (i, j)));
    if let Some((i, j)) =
        pairs.find(|&(i, j)| (matrix.at(i, j) - matrix.at(j, i)).abs() > slack(i, j))
    {
        let found = format!("not symmetric between points {j} and {i}");
        return Err(Error::setting(name, found, "symmetric; check the custom kernel"));
    }
    let mut factor = vec![0.0; n * n];
    let jitter = factorise(matrix.values(), n, &mut factor).map_err(|row| {
        Error::setting(
            name,
            format!("not factorisable at point {row}, even with a jitter of 1e-4 of its variance"),
            "positive definite; try a variance above zero, more noise or a `white` term, and check \
             that a custom kernel is a covariance",
        )
    })?;
    Ok((Array::new([n, n], factor)?.into(), jitter))
}

/// `U`, with jitter if need be. It is NaN where that does not help.
pub(crate) fn factor(covariance: &Field) -> Result<Field> {
    Ok(Cholesky.apply(&[covariance.tensor()])?.into())
}

/// `rows U^-1`, which whitens rows of covariance `C`.
pub(crate) fn whiten(factor: &Field, rows: &Field) -> Result<Field> {
    Ok(Solve { transposed: false }.apply(&[factor.tensor(), rows.tensor()])?.into())
}

/// `rows U^-T`. After [`whiten`], that makes `rows C^-1`.
pub(crate) fn unwind(factor: &Field, rows: &Field) -> Result<Field> {
    Ok(Solve { transposed: true }.apply(&[factor.tensor(), rows.tensor()])?.into())
}

pub(crate) fn identity(n: usize) -> Field {
    Array::from_fn([n, n], |i, j| f64::from(i == j)).into()
}

/// The diagonal, as a column.
pub(crate) fn diagonal(matrix: &Field) -> Field {
    let n = matrix.shape()[0];
    let places: Vec<_> = (0..n).map(|i| i * (n + 1)).collect();
    Field::from(matrix.tensor().reshape([n * n, 1])).rows(&places)
}

#[derive(Debug, PartialEq)]
struct Cholesky;

impl HostOp for Cholesky {
    fn name(&self) -> &'static str {
        "the Cholesky factor of a kernel matrix"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        Ok(inputs[0])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        if factorise(inputs[0].values, inputs[0].shape[0], out).is_err() {
            out.fill(f64::NAN);
        }
    }

    /// Murray (2016), equation 10.
    fn backward(
        &self,
        _: usize,
        _: &[Tensor<2>],
        factor: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, OpError> {
        let lower =
            Array::from_fn(factor.dims(), |i, j| f64::from(j < i) + 0.5 * f64::from(i == j));
        let inner =
            factor.clone().matmul(cotangent.transpose()) * lower.to_tensor(&factor.device());
        let solve = |rows| Solve { transposed: true }.apply(&[factor.clone(), rows]);
        let skew = solve(solve(inner)?.transpose())?;
        Ok((skew.clone() + skew.transpose()) * 0.5)
    }
}

/// From `U` and rows.
#[derive(Debug, PartialEq)]
struct Solve {
    transposed: bool,
}

impl HostOp for Solve {
    fn name(&self) -> &'static str {
        "a solve with a kernel matrix"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        let fits = inputs[0] == [inputs[1][1]; 2];
        fits.then_some(inputs[1]).ok_or_else(|| "takes rows as long as the matrix".into())
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let [rows, n] = inputs[1].shape;
        out.copy_from_slice(inputs[1].values);
        let lower = MatRef::from_column_major_slice(inputs[0].values, n, n);
        let columns = MatMut::from_column_major_slice_mut(out, n, rows);
        match self.transposed {
            true => lower.transpose().solve_upper_triangular_in_place(columns),
            false => lower.solve_lower_triangular_in_place(columns),
        }
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        solved: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, OpError> {
        let by_rows =
            Self { transposed: !self.transposed }.apply(&[inputs[0].clone(), cotangent])?;
        if index == 1 {
            return Ok(by_rows);
        }
        let upper = Array::from_fn(inputs[0].dims(), |i, j| -f64::from(j >= i));
        let (left, right) = if self.transposed { (by_rows, solved) } else { (solved, by_rows) };
        Ok(left.transpose().matmul(right) * upper.to_tensor(&inputs[0].device()))
    }

    fn is_linear(&self, varying: &[bool]) -> bool {
        !varying[0]
    }
}
