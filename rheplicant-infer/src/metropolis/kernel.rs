//! One Metropolis step, and the tuning of its proposal.

use faer::{MatRef, Side};
use rheplicant::Stream;
use rheplicant::slices::{add_scaled, dot};
use serde::{Deserialize, Serialize};

use super::{Archive, Moves};
use crate::{Evaluator, Factor, Result};

/// The best acceptance rate of a random walk, and its step in standard deviations times the square
/// root of the dimension (Roberts, Gelman & Gilks 1997).
const ACCEPTANCE: f64 = 0.234;
pub(super) const STRIDE: f64 = 2.38;
/// The share of snooker moves, and of adaptive steps that ignore what was learnt.
const SNOOKER: f64 = 0.1;
const FALLBACK: f64 = 0.05;

/// A chain's position and its log density.
#[derive(Serialize, Deserialize)]
pub(crate) struct Place {
    pub x: Vec<f64>,
    pub value: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Kernel {
    moves: Moves,
    steps: usize,
    warmup: usize,
    /// Whether to tune the overall length of the steps.
    tunes: bool,
    /// Its logarithm and the steps that it was tuned on, for the fixed proposal and the learnt one.
    scales: [(f64, usize); 2],
    learner: Option<Learner>,
    /// The last step in whitened coordinates, and the last proposal.
    white: Vec<f64>,
    proposal: Vec<f64>,
}

impl Kernel {
    /// `is_white` says that the target's widths are known, and `is_block` that they are those of a
    /// conditional, which changes from sweep to sweep.
    pub fn new(moves: Moves, dim: usize, warmup: usize, is_white: bool, is_block: bool) -> Self {
        let tunes =
            is_block || moves == Moves::Adaptive || (moves == Moves::RandomWalk && !is_white);
        Self {
            moves,
            steps: 0,
            warmup,
            tunes,
            scales: Default::default(),
            learner: (moves == Moves::Adaptive).then(|| Learner::new(dim, is_white)),
            white: vec![0.0; dim],
            proposal: vec![0.0; dim],
        }
    }

    /// Returns whether the chain moved.
    pub fn step(
        &mut self,
        place: &mut Place,
        (factor, archive): (Option<&Factor>, &Archive),
        evaluator: &mut dyn Evaluator,
        stream: &mut Stream,
    ) -> Result<bool> {
        let (scale, log_ratio) = match self.moves {
            Moves::DeMczs if stream.uniform() < SNOOKER => {
                (None, archive.snooker(&place.x, &mut self.proposal, stream))
            }
            Moves::DeMcz | Moves::DeMczs => {
                let length = self.scales[0].0.exp();
                (archive.difference(length, &mut self.proposal, stream).then_some(0), 0.0)
            }
            Moves::RandomWalk | Moves::Adaptive => (Some(self.gaussian(factor, stream)), 0.0),
        };
        add_scaled(&mut self.proposal, 1.0, &place.x);
        let value = if log_ratio.is_finite() { evaluator.value(&self.proposal)? } else { f64::NAN };
        let chance = if value.is_finite() { (value - place.value + log_ratio).exp() } else { 0.0 };
        let moves = stream.uniform() < chance;
        if moves {
            std::mem::swap(&mut place.x, &mut self.proposal);
            place.value = value;
        }
        self.steps += 1;
        if self.steps <= self.warmup {
            self.tune(scale, chance.min(1.0), moves);
        }
        Ok(moves)
    }

    /// Writes a Gaussian step. Returns which of the two proposals it came from.
    fn gaussian(&mut self, factor: Option<&Factor>, stream: &mut Stream) -> usize {
        let dim = self.white.len();
        stream.fill_normal(&mut self.white);
        let lower = self.learner.as_ref().map(|learner| &learner.lower);
        let lower = lower.filter(|lower| !lower.is_empty() && stream.uniform() >= FALLBACK);
        let stride = if lower.is_some() || factor.is_some() { STRIDE } else { 0.1 };
        let which = usize::from(lower.is_some());
        let length = self.scales[which].0.exp() * stride / (dim as f64).sqrt();
        for i in (0..dim).rev() {
            let mixed = lower.map(|lower| dot(&lower[i * dim..][..=i], &self.white[..=i]));
            self.white[i] = length * mixed.unwrap_or(self.white[i]);
        }
        self.proposal.copy_from_slice(&self.white);
        factor.into_iter().for_each(|factor| factor.solve(&mut self.proposal));
        which
    }

    fn tune(&mut self, scale: Option<usize>, chance: f64, moved: bool) {
        if let Some((log_scale, count)) =
            scale.filter(|_| self.tunes).map(|at| &mut self.scales[at])
        {
            *count += 1;
            *log_scale += 2.0 * (chance - ACCEPTANCE) / (*count as f64 + 3.0).sqrt();
        }
        let (Some(learner), dim) = (&mut self.learner, self.white.len()) else { return };
        learner.add(moved.then_some(&self.white));
        if self.steps >= (100 * dim).min(self.warmup / 2) && self.steps.is_multiple_of(dim.max(20))
        {
            learner.factorise();
        }
    }
}

/// The running covariance of a chain (Haario et al. 2001), in whitened coordinates. A state's weight
/// grows as the square of its number, so that the way in from the start is forgotten.
#[derive(Serialize, Deserialize)]
struct Learner {
    count: f64,
    /// The chain's position less its running mean.
    offset: Vec<f64>,
    covariance: Vec<f64>,
    /// Its Cholesky factor, once there is one.
    lower: Vec<f64>,
}

impl Learner {
    /// Known widths count for about what a chain would need to learn them.
    fn new(dim: usize, is_white: bool) -> Self {
        let entry = |at: usize| f64::from(is_white && at.is_multiple_of(dim + 1));
        Self {
            count: if is_white { 30.0 * (dim * dim) as f64 } else { 3.0 },
            offset: vec![0.0; dim],
            covariance: (0..dim * dim).map(entry).collect(),
            lower: Vec::new(),
        }
    }

    fn add(&mut self, step: Option<&Vec<f64>>) {
        step.into_iter().for_each(|step| add_scaled(&mut self.offset, 1.0, step));
        self.count += 1.0;
        let weight = 3.0 / self.count;
        for (row, own) in self.covariance.chunks_mut(self.offset.len()).zip(&self.offset) {
            for (entry, other) in row.iter_mut().zip(&self.offset) {
                *entry = (1.0 - weight) * (*entry + weight * own * other);
            }
        }
        self.offset.iter_mut().for_each(|offset| *offset *= 1.0 - weight);
    }

    /// A chain that has not yet moved in every direction keeps the proposal that it had.
    fn factorise(&mut self) {
        let dim = self.offset.len();
        let matrix = MatRef::from_row_major_slice(&self.covariance, dim, dim);
        if let Ok(factor) = matrix.llt(Side::Lower) {
            self.lower = (0..dim * dim).map(|at| factor.L()[(at / dim, at % dim)]).collect();
        }
    }
}
