//! L-BFGS with a strong Wolfe line search (Nocedal & Wright 2006).

use std::collections::VecDeque;

use rheplicant::slices::{add_scaled, dot, largest};

use super::{GOAL, distance};
use crate::target::Point;
use crate::{Evaluator, Factor, Result};

const MEMORY: usize = 10;
const SUFFICIENT_RISE: f64 = 1e-4;
const SUFFICIENT_FLATTENING: f64 = 0.9;

/// Climbs from `point`. `factor` is a first guess at a square root of the curvature.
pub(super) fn climb(
    evaluator: &mut dyn Evaluator,
    mut point: Point,
    factor: Option<&Factor>,
    steps: usize,
) -> Result<Point> {
    let guess = |x: &mut [f64]| factor.into_iter().for_each(|factor| _ = factor.solve_both(x));
    // Each past step, the fall in the gradient over it, and their product.
    let mut history: VecDeque<(Vec<f64>, Vec<f64>, f64)> = VecDeque::new();
    for _ in 0..steps {
        if distance(&point, factor) <= GOAL {
            break;
        }
        let mut direction = point.gradient.clone();
        let mut weights = Vec::new();
        for (step, fall, product) in history.iter().rev() {
            weights.push(dot(step, &direction) / product);
            add_scaled(&mut direction, -weights[weights.len() - 1], fall);
        }
        guess(&mut direction);
        let scale =
            history.back().map_or(largest(&direction).recip().min(1.0), |(_, fall, product)| {
                let mut guessed = fall.clone();
                guess(&mut guessed);
                product / dot(fall, &guessed)
            });
        direction.iter_mut().for_each(|value| *value *= scale);
        for ((step, fall, product), weight) in history.iter().zip(weights.iter().rev()) {
            let correction = weight - dot(fall, &direction) / product;
            add_scaled(&mut direction, correction, step);
        }
        let Some(next) = search(evaluator, &point, &direction)? else {
            if history.is_empty() {
                break;
            }
            history.clear();
            continue;
        };
        let difference =
            |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a - b).collect::<Vec<_>>();
        let (step, fall) =
            (difference(&next.x, &point.x), difference(&point.gradient, &next.gradient));
        let product = dot(&step, &fall);
        if product > 0.0 {
            history.push_back((step, fall, product));
            history.drain(..history.len().saturating_sub(MEMORY));
        }
        point = next;
    }
    Ok(point)
}

/// A point along `direction` that meets the strong Wolfe conditions, or else the best rise seen.
fn search(
    evaluator: &mut dyn Evaluator,
    start: &Point,
    direction: &[f64],
) -> Result<Option<Point>> {
    let slope = dot(&start.gradient, direction);
    let rounding = 1e-14 * start.value.abs();
    let (mut short, mut long, mut length, mut best) = (0.0, f64::INFINITY, 1.0, None::<Point>);
    for _ in 0..if slope > 0.0 { 50 } else { 0 } {
        let trial = start.moved(evaluator, direction, length)?;
        let rises = trial.value >= start.value + SUFFICIENT_RISE * length * slope - rounding;
        let end_slope = dot(&trial.gradient, direction);
        if rises && end_slope.abs() <= SUFFICIENT_FLATTENING * slope {
            return Ok(Some(trial));
        }
        if rises && end_slope > 0.0 {
            short = length
        } else {
            long = length
        }
        length = if long.is_infinite() {
            3.0 * length
        } else if short == 0.0 {
            0.3 * long
        } else {
            0.5 * (short + long)
        };
        if trial.value > best.as_ref().unwrap_or(start).value {
            best = Some(trial);
        }
    }
    Ok(best)
}
