//! The solve inside the sky filter, as a host operation whose gradient is another solve.

use std::sync::{Arc, OnceLock};

use burn::tensor::Tensor;
use rheplicant::{Array, Error, Result, Shape};
use rheplicant_compile::{self as compile, Function, HostOp, Operand, Runner};

/// The `x` for which `matrix(x, parameters) = right`. It takes `right` and then the parameters.
#[derive(Clone, Debug)]
pub(crate) struct Solve {
    /// Linear, symmetric and positive in its first input, which is its only hot one.
    matrix: Function<Error>,
    tolerance: f64,
    max_iterations: usize,
    failure: Arc<OnceLock<Error>>,
}

impl PartialEq for Solve {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.failure, &other.failure)
    }
}

impl Solve {
    pub fn new(matrix: Function<Error>, tolerance: f64, max_iterations: usize) -> Self {
        Self { matrix, tolerance, max_iterations, failure: Arc::default() }
    }

    /// Why a solve gave NaN, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    /// Conjugate gradients from `x = 0`. Channels do not mix, so each row takes steps of its own,
    /// and needs far fewer than all rows do as one vector.
    fn solve(&self, inputs: &[Operand], x: &mut [f64]) -> Result<()> {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let mut runner = runner_at(&self.matrix, (1..).zip(&inputs[1..]))?;
        let (mut residual, pixels) = (inputs[0].values.to_vec(), inputs[0].shape[1]);
        let (mut direction, mut image) = (residual.clone(), vec![0.0; x.len()]);
        let starts: Vec<_> = residual.chunks(pixels).map(|row| dot(row, row)).collect();
        let mut errors = starts.clone();
        let is_open = |error: f64, row: usize| error > starts[row] * self.tolerance.powi(2);
        let is_finite = |errors: &[f64]| errors.iter().all(|error| error.is_finite());
        let open = |errors: &[f64]| -> Vec<usize> {
            (0..errors.len()).filter(|&row| is_open(errors[row], row)).collect()
        };
        for _ in 0..self.max_iterations {
            let rows = open(&errors);
            if rows.is_empty() || !is_finite(&errors) {
                break;
            }
            runner.run(&[&direction], &mut [&mut image])?;
            for row in rows {
                let [x, residual, direction, image] =
                    [&mut x[..], &mut residual[..], &mut direction[..], &mut image[..]]
                        .map(|all| &mut all[row * pixels..][..pixels]);
                let step = errors[row] / dot(direction, image);
                x.iter_mut().zip(&*direction).for_each(|(x, d)| *x += step * d);
                residual.iter_mut().zip(&*image).for_each(|(r, image)| *r -= step * image);
                let error = dot(residual, residual);
                let ratio = error / std::mem::replace(&mut errors[row], error);
                direction.iter_mut().zip(&*residual).for_each(|(d, r)| *d = r + ratio * *d);
            }
        }
        if !is_finite(&errors) {
            let expected = "finite; flag the cells that are not, and check the projector";
            return Err(Error::setting("the sky filter's solution", "not finite", expected));
        }
        let left = open(&errors).into_iter().map(|row| (errors[row] / starts[row]).sqrt());
        let Some(worst) = left.reduce(f64::max) else { return Ok(()) };
        Err(Error::setting(
            format!("the sky filter's residual after {} iterations", self.max_iterations),
            format!("{worst:.1e}"),
            format!(
                "under {:e}; allow more iterations, or raise the regularization",
                self.tolerance
            ),
        ))
    }
}

impl HostOp for Solve {
    fn name(&self) -> &'static str {
        "the sky filter"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        Ok(inputs[0])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        if let Err(error) = self.solve(inputs, out) {
            _ = self.failure.set(error);
            out.fill(f64::NAN);
        }
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        output: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, compile::Error> {
        let solved = self.clone().apply(&[&[cotangent], &inputs[1..]].concat())?;
        if index == 0 {
            return Ok(solved);
        }
        Pullback::of(&self.matrix, index)?.apply(&[&[output], &inputs[1..], &[-solved]].concat())
    }

    fn is_linear(&self, varying: &[bool]) -> bool {
        !varying[1..].contains(&true)
    }
}

/// A function's pullback by one input. It takes that function's inputs and then a cotangent.
#[derive(Debug)]
struct Pullback(Function<Error>);

impl Pullback {
    fn of(function: &Function<Error>, index: usize) -> Result<Self, compile::Error> {
        let pullback = function.pullback(&[index]);
        pullback.map(Self).map_err(|error| compile::Error::Untraceable(error.to_string()))
    }
}

impl PartialEq for Pullback {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0.ports(), other.0.ports())
    }
}

impl HostOp for Pullback {
    fn name(&self) -> &'static str {
        "the sky filter"
    }

    fn shape(&self, _: &[Shape]) -> Result<Shape, String> {
        Ok(self.0.outputs()[0])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let (point, cotangent) = inputs.split_at(inputs.len() - 1);
        let runner = runner_at(&self.0, point.iter().enumerate());
        if runner.and_then(|mut runner| runner.run(&[cotangent[0].values], &mut [out])).is_err() {
            out.fill(f64::NAN);
        }
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, compile::Error> {
        Self::of(&self.0, index)?.apply(&[inputs, &[cotangent]].concat())
    }
}

/// A runner with these numbered slow inputs.
fn runner_at<'a>(
    function: &Function<Error>,
    slow: impl Iterator<Item = (usize, &'a Operand<'a>)>,
) -> Result<Runner<Error>> {
    let mut runner = function.runner();
    for (index, value) in slow {
        runner.set(index, Array::new(value.shape, value.values.to_vec())?)?;
    }
    Ok(runner)
}
