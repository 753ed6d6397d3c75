//! The curvature at a peak by differences, for a target that has none of its own.

use faer::{Mat, Side};
use rheplicant::slices::add_scaled;

use super::white_hessian;
use crate::{Evaluator, Factor, Result};

/// No direction is taken to be wider than about ten times its prior.
const RIDGE: f64 = 0.01;

/// A square root of minus the Hessian at `point`. Each round takes differences in the coordinates that
/// the last one whitened, so the steps come to suit even a thin, slanting ridge. Without `gradients`
/// they are a whole standard deviation long, which also bridges small jumps in the density.
pub(crate) fn measure(
    evaluator: &mut dyn Evaluator,
    point: &[f64],
    prior_precision: &[f64],
    gradients: bool,
) -> Result<Factor> {
    let (dim, height) = (point.len(), evaluator.value(point)?);
    let ridge: Vec<_> = prior_precision.iter().map(|precision| RIDGE * precision).collect();
    let precision = |axis: usize| {
        Ok(width(evaluator, (point, height), axis, ridge[axis].sqrt().recip())?.powi(-2))
    };
    let mut factor = Factor::diagonal(&(0..dim).map(precision).collect::<Result<Vec<_>>>()?);
    for _ in 0..8 {
        let hessian = match gradients {
            true => Some(white_hessian(evaluator, point, &factor)?),
            false => second_differences(evaluator, (point, height), &factor)?,
        };
        let hessian = hessian.filter(|hessian| hessian.is_all_finite());
        let Some(Ok(eigen)) = hessian.map(|hessian| hessian.self_adjoint_eigen(Side::Lower)) else {
            break;
        };
        let roots: Vec<_> =
            eigen.S().column_vector().iter().map(|v| v.abs().sqrt().max(0.01)).collect();
        let rows = eigen.U().transpose() * factor.to_matrix();
        let next = Factor::from_rows(dim, |i, j| roots[i] * rows[(i, j)]).with_ridge(&ridge);
        let change = (next.log_det() - factor.log_det()).abs();
        factor = next;
        if change < 0.1 && roots.iter().all(|&root| root < 1.2) {
            break;
        }
    }
    Ok(factor)
}

/// The fall of the density at `step` on either side of a point, summed: for a Gaussian, `step^T H step`.
fn fall(
    evaluator: &mut dyn Evaluator,
    (point, height): (&[f64], f64),
    step: &[f64],
) -> Result<f64> {
    [1.0, -1.0].into_iter().try_fold(0.0, |sum, sign| {
        let mut moved = point.to_vec();
        add_scaled(&mut moved, sign, step);
        Ok(sum + (height - evaluator.value(&moved)?))
    })
}

/// Roughly the standard deviation along one axis, with the others held.
fn width(
    evaluator: &mut dyn Evaluator,
    peak: (&[f64], f64),
    axis: usize,
    most: f64,
) -> Result<f64> {
    let mut step = vec![0.0; peak.0.len()];
    // The widths that were found too short and too long.
    let [mut short, mut long] = [0.0, most];
    step[axis] = 0.01;
    for _ in 0..40 {
        let fall = fall(evaluator, peak, &step)?;
        *(if fall < 1.0 { &mut short } else { &mut long }) = step[axis];
        if (0.5..2.0).contains(&fall) || long < 2.0 * short {
            break;
        }
        let guess = step[axis] * if fall < 1.0 { fall.max(0.01) } else { fall.min(1e4) }.powf(-0.5);
        step[axis] = if short < guess && guess < long { guess } else { f64::sqrt(short * long) };
    }
    Ok(step[axis])
}

/// Minus the Hessian in whitened coordinates, from values. Near a wall the steps are shortened.
fn second_differences(
    evaluator: &mut dyn Evaluator,
    peak: (&[f64], f64),
    factor: &Factor,
) -> Result<Option<Mat<f64>>> {
    let (dim, columns) = (peak.0.len(), factor.inverse_matrix());
    'length: for length in [1.0, 0.25, 0.05] {
        let mut hessian = Mat::zeros(dim, dim);
        for (i, j) in (0..dim).flat_map(|i| (0..=i).rev().map(move |j| (i, j))) {
            let scale = length * if i == j { 0.5 } else { 1.0 };
            let step: Vec<_> =
                (0..dim).map(|k| scale * (columns[(k, i)] + columns[(k, j)])).collect();
            let both = fall(evaluator, peak, &step)? / (length * length);
            if !both.is_finite() {
                continue 'length;
            }
            let entry =
                if i == j { both } else { 0.5 * (both - hessian[(i, i)] - hessian[(j, j)]) };
            (hessian[(i, j)], hessian[(j, i)]) = (entry, entry);
        }
        return Ok(Some(hessian));
    }
    Ok(None)
}

/// The most that the density rises over a few short steps along each whitened axis.
pub(super) fn rise(evaluator: &mut dyn Evaluator, point: &[f64], factor: &Factor) -> Result<f64> {
    let (height, mut most) = (evaluator.value(point)?, 0.0);
    for column in factor.inverse_matrix().col_iter() {
        for length in [0.003, -0.003, 0.03, -0.03, 0.3, -0.3] {
            let moved: Vec<_> =
                point.iter().zip(column.iter()).map(|(x, d)| x + length * d).collect();
            most = f64::max(most, evaluator.value(&moved)? - height);
        }
    }
    Ok(most)
}
