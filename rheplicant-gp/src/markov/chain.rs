//! A sum of blocks along a line of times, as the Kalman filter sees it.

use rheplicant_infer::kalman::small::{matrix, product, sum, vector};
use rheplicant_infer::kalman::{Derivatives, Kalman, StateSpace};

use super::atom::Block;

/// The longest state. The work grows as its cube.
pub(super) const MAX_DIM: usize = 128;

/// The times, sorted.
#[derive(Debug, PartialEq)]
pub(super) struct Steps {
    /// The point that each step is.
    pub order: Vec<usize>,
    /// The time since the step before.
    gaps: Vec<f64>,
}

impl Steps {
    pub fn new(times: &[f64]) -> Self {
        let mut order: Vec<_> = (0..times.len()).collect();
        order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
        let gap = |step: usize| times[order[step]] - times[order[step.saturating_sub(1)]];
        Self { gaps: (0..order.len()).map(gap).collect(), order }
    }
}

/// The numbers of one evaluation.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub blocks: &'a [Block],
    pub steps: &'a Steps,
    pub parameters: &'a [f64],
    /// The points beyond these are not observed.
    pub residual: &'a [f64],
    /// The variance of the noise: one for all, or one for each.
    pub noise: &'a [f64],
}

/// Calls a method of a `Chain` whose `N` is the length of the state, if that is short.
macro_rules! unrolled {
    ($inputs:expr, $($call:tt)*) => {
        match $inputs.dim() {
            1 => Chain::<1>::new($inputs).$($call)*,
            2 => Chain::<2>::new($inputs).$($call)*,
            3 => Chain::<3>::new($inputs).$($call)*,
            4 => Chain::<4>::new($inputs).$($call)*,
            _ => Chain::<MAX_DIM>::new($inputs).$($call)*,
        }
    };
}

impl Inputs<'_> {
    fn dim(&self) -> usize {
        self.blocks.iter().map(Block::dim).sum()
    }

    pub fn log_evidence(self) -> f64 {
        unrolled!(self, log_evidence())
    }

    /// Adds the gradient by the parameters, the residuals and the noise to `out`, in that order.
    pub fn gradient(self, kalman: &mut Kalman, out: &mut [f64]) {
        unrolled!(self, gradient(kalman, out));
    }

    /// Gives `each` a point, and the mean and variance of the process there. Returns the evidence.
    pub fn smooth(self, each: &mut dyn FnMut(usize, f64, f64)) -> f64 {
        unrolled!(self, smooth(each))
    }
}

struct Chain<'a, const N: usize> {
    inputs: Inputs<'a>,
    dim: usize,
    stationary: Vec<f64>,
    /// It adds up the first state of each block.
    row: [f64; N],
}

impl<'a, const N: usize> Chain<'a, N> {
    fn new(inputs: Inputs<'a>) -> Self {
        let dim = inputs.dim();
        let (mut stationary, mut row) = (vec![0.0; dim * dim], [0.0; N]);
        for block in inputs.blocks {
            let variance = inputs.parameters[block.first];
            block.write(&mut stationary, dim, variance, |_, atom| atom.stationary());
            row[block.offset] = 1.0;
        }
        Self { inputs, dim, stationary, row }
    }

    fn log_evidence(&self) -> f64 {
        Kalman::default().filter(self)
    }

    fn smooth(&self, each: &mut dyn FnMut(usize, f64, f64)) -> f64 {
        let (n, row) = (self.dim(), &self.row);
        Kalman::default().smooth(self, |step, mean, covariance| {
            let variance = sum(n, |i| row[i] * sum(n, |j| covariance[i * n + j] * row[j]));
            each(self.inputs.steps.order[step], sum(n, |i| row[i] * mean[i]), variance);
        })
    }

    fn gradient(&self, kalman: &mut Kalman, out: &mut [f64]) {
        let (n, Inputs { blocks, parameters, residual, .. }) = (self.dim(), self.inputs);
        let (by_parameter, rest) = out.split_at_mut(parameters.len());
        let (by_residual, by_noise) = rest.split_at_mut(residual.len());
        let matrices = vec![0.0; 4 * n * n];
        let mut sums = Sums { chain: self, by_residual, by_noise, matrices };
        kalman.gradient(self, &mut sums);
        let (by_generator, by_stationary) = sums.matrices.split_at(n * n);
        let dot = |a: &[f64], b: &[f64]| sum(n * n, |i| a[i] * b[i]);
        for block in blocks {
            let mut unit = vec![0.0; n * n];
            block.write(&mut unit, n, 1.0, |_, atom| atom.stationary());
            by_parameter[block.first] = dot(&unit, by_stationary);
            for moved in 0..block.atoms.len() {
                block.write(&mut unit, n, 1.0, |index, atom| match index == moved {
                    true => atom.generator(),
                    false => atom.transition(0.0),
                });
                by_parameter[block.first + 1 + moved] = dot(&unit, by_generator);
            }
        }
    }
}

impl<const N: usize> StateSpace for Chain<'_, N> {
    #[inline(always)]
    fn dim(&self) -> usize {
        if N == MAX_DIM { self.dim } else { N }
    }

    fn steps(&self) -> usize {
        self.inputs.steps.order.len()
    }

    fn start(&self, _: &mut [f64], covariance: &mut [f64]) {
        covariance.copy_from_slice(&self.stationary);
    }

    #[inline(always)]
    fn transition(&self, step: usize, a: &mut [f64], q: &mut [f64]) {
        let (n, gap, parameters) =
            (self.dim(), self.inputs.steps.gaps[step], self.inputs.parameters);
        match self.inputs.blocks {
            [block] if N <= 3 && block.atoms.len() == 1 => {
                let small = block.atoms[0].transition(parameters[1] * gap);
                matrix(n, a, |i, j, _| small[i][j]);
            }
            blocks => blocks.iter().for_each(|block| {
                let rates = &parameters[block.first + 1..];
                block.write(a, n, 1.0, |index, atom| atom.transition(rates[index] * gap));
            }),
        }
        // The noise makes up what the move takes from the stationary covariance.
        let (stationary, mut moved) = (&self.stationary[..n * n], [0.0; N]);
        for i in 0..n {
            vector(n, &mut moved, |j| sum(n, |k| a[i * n + k] * stationary[k * n + j]));
            vector(n, &mut q[i * n..], |j| {
                stationary[i * n + j] - sum(n, |k| moved[k] * a[j * n + k])
            });
        }
    }

    #[inline(always)]
    fn count(&self, step: usize) -> usize {
        usize::from(self.inputs.steps.order[step] < self.inputs.residual.len())
    }

    #[inline(always)]
    fn observation(&self, step: usize, _: usize, row: &mut [f64]) -> (f64, f64) {
        let Inputs { steps, residual, noise, .. } = self.inputs;
        vector(self.dim(), row, |i| self.row[i]);
        (residual[steps.order[step]], noise[steps.order[step].min(noise.len() - 1)])
    }
}

/// With `A = exp(F gap)` and `Q = P - A P A^T`, and as the atoms' generators commute, the whole
/// gradient follows from those by `F` and by `P`.
struct Sums<'a, const N: usize> {
    chain: &'a Chain<'a, N>,
    by_residual: &'a mut [f64],
    by_noise: &'a mut [f64],
    /// Those two, and two to work in.
    matrices: Vec<f64>,
}

impl<const N: usize> Derivatives for Sums<'_, N> {
    #[inline(always)]
    fn observation(&mut self, step: usize, _: usize, by_value: f64, by_variance: f64) {
        let point = self.chain.inputs.steps.order[step];
        self.by_residual[point] = by_value;
        self.by_noise[point.min(self.by_noise.len() - 1)] += by_variance;
    }

    #[inline(always)]
    fn transition(&mut self, step: usize, a: &[f64], by_a: &[f64], by_q: &[f64]) {
        let (n, gap) = (self.chain.dim(), self.chain.inputs.steps.gaps[step]);
        let stationary = &self.chain.stationary[..n * n];
        let (sums, work) = self.matrices[..4 * n * n].split_at_mut(2 * n * n);
        let ((by_generator, by_stationary), (qa, whole)) =
            (sums.split_at_mut(n * n), work.split_at_mut(n * n));
        product(n, qa, by_q, a);
        matrix(n, whole, |i, j, _| {
            by_a[i * n + j] - 2.0 * sum(n, |k| qa[i * n + k] * stationary[k * n + j])
        });
        matrix(n, by_generator, |i, j, old| {
            old + gap * sum(n, |k| whole[i * n + k] * a[j * n + k])
        });
        matrix(n, by_stationary, |i, j, old| {
            old + (by_q[i * n + j] - sum(n, |k| a[k * n + i] * qa[k * n + j]))
        });
    }

    fn start(&mut self, _: &[f64], by_covariance: &[f64]) {
        let n = self.chain.dim();
        matrix(n, &mut self.matrices[n * n..], |i, j, old| old + by_covariance[i * n + j]);
    }
}
