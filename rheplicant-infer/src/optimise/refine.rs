//! Finishes the climbs of a target that has no curvature of its own.

use super::measure::{measure, rise};
use super::{Map, Optimum, distance, lbfgs};
use crate::target::Point;
use crate::{Evaluator, Result, Target};

/// The most unknowns for which this is done.
pub(super) const MAX_MEASURED: usize = 100;
/// The most peaks whose curvature is measured by differences.
const MAX_REFINED: usize = 16;

impl Map {
    /// Measures the curvature at the highest ends that have none, and uses it to finish their climbs.
    /// An end within a standard deviation of a higher one has found the same peak.
    pub(super) fn refine(&self, target: &dyn Target, ends: &mut [Optimum]) -> Result<()> {
        if target.dim() > MAX_MEASURED || ends.iter().all(|end| end.factor.is_some()) {
            return Ok(());
        }
        ends.sort_by(|a, b| b.log_density.total_cmp(&a.log_density));
        let (mut evaluator, mut peaks) = (target.evaluator()?, Vec::<Optimum>::new());
        for end in ends {
            if let Some(peak) = peaks.iter().find(|peak| !peak.is_apart(end)) {
                end.clone_from(peak);
            } else if peaks.len() < MAX_REFINED {
                if end.factor.is_none() {
                    *end = self.finish(target, &mut *evaluator, end)?;
                }
                peaks.push(end.clone());
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        target: &dyn Target,
        evaluator: &mut dyn Evaluator,
        end: &Optimum,
    ) -> Result<Optimum> {
        let (ridge, gradients) = (target.prior_precision(), !self.evolves(target));
        let mut factor = measure(evaluator, &end.point, &ridge, gradients)?;
        if !gradients {
            // A population can close up short of the peak.
            let rise = rise(evaluator, &end.point, &factor)?;
            let allowed =
                10.0 * self.evolution.slack(self.tolerance) + 1e-14 * end.log_density.abs();
            let (distance, converged) =
                (end.distance.max((2.0 * rise).sqrt()), end.converged && rise <= allowed);
            return Ok(Optimum { distance, converged, factor: Some(factor), ..end.clone() });
        }
        let mut point = Point::new(evaluator, end.point.clone())?;
        for _ in 0..3 {
            let is_near = distance(&point, Some(&factor)) < 0.1;
            point = lbfgs::climb(evaluator, point, Some(&factor), self.max_steps)?;
            if is_near {
                break;
            }
            factor = measure(evaluator, &point.x, &ridge, true)?;
        }
        Ok(self.optimum(point, Some(factor)))
    }
}
