//! A linear map that runs on the host, as one operation of a compiled program.

use std::sync::Arc;

use burn::tensor::Tensor;
use rheplicant::{Array, Field, Result, Shape};
use rheplicant_compile::{Error, HostOp, Operand};

/// The largest map that a GPU runs, as a dense matrix.
const MAX_DENSE: usize = 4096;

type Action = Arc<dyn Fn(&[f64]) -> Vec<f64> + Send + Sync>;

/// A square map, with its transpose.
#[derive(Clone)]
pub(crate) struct LinearMap {
    size: usize,
    forward: Action,
    transposed: Action,
}

impl LinearMap {
    pub fn new(
        size: usize,
        forward: impl Fn(&[f64]) -> Vec<f64> + Send + Sync + 'static,
        transposed: impl Fn(&[f64]) -> Vec<f64> + Send + Sync + 'static,
    ) -> Self {
        Self { size, forward: Arc::new(forward), transposed: Arc::new(transposed) }
    }

    /// Multiplies each value by its own factor.
    pub fn diagonal(factors: Vec<f64>) -> Self {
        let size = factors.len();
        let scale = move |x: &[f64]| x.iter().zip(&factors).map(|(x, by)| x * by).collect();
        Self::new(size, scale.clone(), scale)
    }

    pub fn transpose(&self) -> Self {
        let Self { size, forward, transposed } = self.clone();
        Self { size, forward: transposed, transposed: forward }
    }

    /// This map, and then `next`.
    pub fn then(&self, next: &Self) -> Self {
        let chain = |first: &Action, second: &Action| {
            let (first, second) = (first.clone(), second.clone());
            move |x: &[f64]| second(&first(x))
        };
        let forward = chain(&self.forward, &next.forward);
        Self::new(self.size, forward, chain(&next.transposed, &self.transposed))
    }

    /// The map of each row.
    pub fn of_rows(&self, rows: &Field) -> Result<Field> {
        Ok(self.clone().apply(&[rows.tensor()])?.into())
    }
}

impl PartialEq for LinearMap {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.forward, &other.forward)
    }
}

impl std::fmt::Debug for LinearMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "LinearMap({})", self.size)
    }
}

impl HostOp for LinearMap {
    fn name(&self) -> &'static str {
        "a sparse solve"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        match *inputs {
            [shape] if shape[1] == self.size => Ok(shape),
            _ => Err(format!("takes rows of {} values", self.size)),
        }
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let rows = inputs[0].values.chunks(self.size).zip(out.chunks_mut(self.size));
        rows.for_each(|(row, out)| out.copy_from_slice(&(self.forward)(row)));
    }

    fn backward(
        &self,
        _: usize,
        _: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        self.transpose().apply(&[cotangent])
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }

    fn tensor_code(&self, inputs: &[Tensor<2>]) -> Option<Result<Tensor<2>, Error>> {
        (self.size <= MAX_DENSE).then(|| {
            let unit = |k: usize| (0..self.size).map(|i| f64::from(i == k)).collect::<Vec<_>>();
            let images = (0..self.size).flat_map(|k| (self.forward)(&unit(k)));
            let matrix = Array::new([self.size; 2], images.collect())?;
            Ok(inputs[0].clone().matmul(matrix.to_tensor(&inputs[0].device())))
        })
    }
}
