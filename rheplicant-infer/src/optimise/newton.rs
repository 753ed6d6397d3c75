//! Gauss-Newton steps with Levenberg-Marquardt damping, solved by QR.

use rheplicant::slices::largest;

use super::GOAL;
use crate::target::Point;
use crate::{Evaluator, Factor, Result};

/// Moves `point` uphill. Returns the curvature where it ends, unless that is no longer available.
pub(super) fn climb(
    evaluator: &mut dyn Evaluator,
    point: &mut Point,
    mut curvature: Factor,
    ridge: &[f64],
    steps: usize,
) -> Result<Option<Factor>> {
    // While a huge misfit is falling, almost any step improves it. A limit on the step, in prior
    // widths, keeps the weakly determined latents from being thrown into their bounds meanwhile.
    let (mut damping, mut reach, mut nearest) = (0.0, 1.0, f64::INFINITY);
    for _ in 0..steps {
        let solve = |damping: f64| {
            let mut step = point.gradient.clone();
            let squared = curvature
                .with_ridge(&ridge.iter().map(|r| r + damping).collect::<Vec<_>>())
                .solve_both(&mut step);
            (step, squared)
        };
        let (mut step, squared) = solve(0.0);
        let distance = squared.sqrt();
        // This near the peak, rounding hides the change of value, and only the gradient can judge.
        let slack = if distance < 0.01 { 1e-6 + 1e-13 * point.value.abs() } else { 0.0 };
        if distance <= GOAL || (slack > 0.0 && distance > 0.9 * nearest) {
            break;
        }
        nearest = distance;
        let (mut next, mut limited) = (None, false);
        while next.is_none() && damping < 1e40 {
            if damping > 0.0 {
                step = solve(damping).0;
            }
            if largest(&step) <= reach {
                next = Some(point.moved(evaluator, &step, 1.0)?)
                    .filter(|next| next.value > point.value - slack);
            } else {
                limited = true;
            }
            damping = if next.is_none() {
                (damping * 8.0).max(0.5)
            } else if damping < 8.0 {
                0.0
            } else {
                damping / 64.0
            };
        }
        let Some(next) = next else { break };
        *point = next;
        reach *= if limited { 1.3 } else { 1.0 };
        match evaluator.curvature(&point.x)? {
            Some(new) => curvature = new,
            None => return Ok(None),
        }
    }
    Ok(Some(curvature))
}
