//! The true curvature at a peak.

use faer::Mat;
use rheplicant::slices::add_scaled;

use crate::target::Point;
use crate::{Evaluator, Factor, Result};

/// The most unknowns for a dense Hessian, which takes four gradients for each.
pub(crate) const MAX_HESSIAN: usize = 500;
/// In standard deviations. The error of the differences falls as its fourth power.
const STEP: f64 = 0.02;

/// Minus the Hessian at `point`, in the coordinates that `factor` whitens. There it is near the
/// identity and every direction has the same natural step, so central differences lose little.
pub(crate) fn white_hessian(
    evaluator: &mut dyn Evaluator,
    point: &[f64],
    factor: &Factor,
) -> Result<Mat<f64>> {
    let (dim, centre) = (point.len(), Point::new(evaluator, point.to_vec())?);
    let mut hessian = Mat::zeros(dim, dim);
    for j in 0..dim {
        let (mut direction, mut column) = (vec![0.0; dim], vec![0.0; dim]);
        direction[j] = STEP;
        factor.solve(&mut direction);
        for (steps, weight) in [(-2.0, -1.0), (-1.0, 8.0), (1.0, -8.0), (2.0, 1.0)] {
            add_scaled(
                &mut column,
                weight / (12.0 * STEP),
                &centre.moved(evaluator, &direction, steps)?.gradient,
            );
        }
        factor.solve_transposed(&mut column);
        (0..dim).for_each(|i| hessian[(i, j)] = column[i]);
    }
    Ok((&hessian + hessian.transpose()) * 0.5)
}
