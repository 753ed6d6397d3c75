//! The past states that differential-evolution chains take their steps from (ter Braak & Vrugt 2008).

use rheplicant::Stream;
use rheplicant::slices::{dot, pick};
use serde::{Deserialize, Serialize};

use crate::nuts::Origin;

/// The archive gains each chain's state once in this many steps.
pub(crate) const INTERVAL: usize = 10;
/// The share of steps that take a whole difference, to hop between peaks.
const HOPS: f64 = 0.1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Archive {
    dim: usize,
    rows: Vec<f64>,
    added: usize,
}

impl Archive {
    /// Draws from the prior, and as many around the peaks where their widths are known. Differences of
    /// the first alone are never accepted by a narrow posterior.
    pub fn new(
        origins: &[Origin],
        mut draw_prior: impl FnMut(&mut Stream) -> Vec<f64>,
        stream: &mut Stream,
    ) -> Self {
        let dim = origins[0].centre.len();
        let count = (100 * dim).min((1 << 22) / dim);
        let mut rows: Vec<_> = (0..count).flat_map(|_| draw_prior(stream)).collect();
        let (mut white, mut point) = (vec![0.0; dim], vec![0.0; dim]);
        for origin in origins.iter().cycle().take(count).filter(|origin| origin.factor.is_some()) {
            stream.fill_normal(&mut white);
            origin.locate(&white, &mut point);
            rows.extend_from_slice(&point);
        }
        Self { dim, rows, added: 0 }
    }

    /// The end of the warm-up drops the first draws and half of its own states, but not so many as to
    /// lose a direction. The default archive, of moves that need none, stays empty.
    pub fn add<'a>(&mut self, points: impl IntoIterator<Item = &'a [f64]>, ends_warmup: bool) {
        for point in points {
            self.rows.extend_from_slice(&point[..self.dim]);
            self.added += 1;
        }
        if ends_warmup {
            let kept = (self.added / 2).max(20 * self.dim) * self.dim;
            self.rows.drain(..self.rows.len().saturating_sub(kept));
        }
    }

    fn some<const N: usize>(&self, stream: &mut Stream) -> [&[f64]; N] {
        pick(stream, self.rows.len() / self.dim).map(|row| &self.rows[row * self.dim..][..self.dim])
    }

    /// Writes a step along the difference of two rows. Returns whether `scale` shortened it.
    pub fn difference(&self, scale: f64, step: &mut [f64], stream: &mut Stream) -> bool {
        let ([a, b], hops) = (self.some(stream), stream.uniform() < HOPS);
        let scale = if hops { 1.0 } else { scale * 2.38 / (2.0 * self.dim as f64).sqrt() };
        stream.fill_normal(step);
        for (step, (a, b)) in step.iter_mut().zip(a.iter().zip(b)) {
            *step = scale * (a - b) + 1e-12 * *step;
        }
        !hops
    }

    /// Writes a step along the line from a third row to `x`. Returns the log of the proposal's ratio.
    pub fn snooker(&self, x: &[f64], step: &mut [f64], stream: &mut Stream) -> f64 {
        let [anchor, a, b] = self.some(stream);
        step.iter_mut().zip(x.iter().zip(anchor)).for_each(|(step, (x, z))| *step = x - z);
        let along: f64 =
            step.iter().zip(a.iter().zip(b)).map(|(line, (a, b))| line * (a - b)).sum();
        // If the chain sits on that row this is NaN, and the move is rejected.
        let stretch = (1.2 + stream.uniform()) * along / dot(step, step);
        step.iter_mut().for_each(|step| *step *= stretch);
        (self.dim - 1) as f64 * (1.0 + stretch).abs().ln()
    }
}
