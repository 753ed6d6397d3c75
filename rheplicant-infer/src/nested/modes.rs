//! The separate modes of a posterior.
//!
//! They are found among draws, not among the last live points, which have long left a mode that is
//! wide and low.

use rheplicant::slices::add_scaled;
use serde::Serialize;

use super::cluster::{Finder, clusters, groups};
use super::torus::Torus;

/// The draws that are clustered. A mode needs about a dozen of them to stand on its own.
const ANCHORS: usize = 2000;

/// One mode of a posterior, over the [unknowns that were sampled](super::NestedRun::unknowns).
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mode {
    /// Its share of the posterior.
    pub mass: f64,
    /// The log of its part of the evidence.
    pub log_evidence: f64,
    /// Its mean, in physical units.
    pub mean: Vec<f64>,
    /// Its covariance, row by row.
    pub covariance: Vec<Vec<f64>>,
    /// The effective number of draws in it.
    pub ess: f64,
}

/// The positions of the points in each mode.
pub(super) fn partition(
    cubes: &[Vec<f64>],
    weights: &[f64],
    periodic: &[usize],
) -> Vec<Vec<usize>> {
    let mut total = 0.5_f64;
    let is_drawn = |&at: &usize| {
        let before: f64 = total;
        total += weights[at] * ANCHORS as f64;
        total.floor() > before.floor()
    };
    let drawn: Vec<_> = (0..cubes.len()).filter(is_drawn).collect();
    let torus = Torus::new(periodic, &drawn.iter().map(|&at| &cubes[at][..]).collect::<Vec<_>>());
    let turned: Vec<_> = cubes.iter().map(|cube| torus.turned(cube)).collect();
    let anchors: Vec<_> = drawn.iter().map(|&at| &turned[at][..]).collect();
    let labels = clusters(&anchors, f64::INFINITY);
    if labels.iter().all(|&label| label == 0) {
        return vec![(0..cubes.len()).collect()];
    }
    // Each axis counts in units of the modes' own width along it.
    let mut widths = vec![f64::MIN_POSITIVE; anchors[0].len()];
    for members in groups(&labels) {
        let own: Vec<_> = members.iter().map(|&at| anchors[at]).collect();
        for (axis, mean) in super::ellipsoid::mean(&own).into_iter().enumerate() {
            widths[axis] += own.iter().map(|cube| (cube[axis] - mean).powi(2)).sum::<f64>();
        }
    }
    let scale = |cube: &Vec<f64>| cube.iter().zip(&widths).map(|(u, w)| u / w.sqrt()).collect();
    let scaled: Vec<Vec<_>> = turned.iter().map(scale).collect();
    let finder = Finder::new(&drawn.iter().map(|&at| &scaled[at][..]).collect::<Vec<_>>());
    let nearest = finder.nearest(&scaled.iter().map(Vec::as_slice).collect::<Vec<_>>(), 1);
    let mut modes = groups(&nearest.iter().map(|list| labels[list[0].1]).collect::<Vec<_>>());
    modes.retain(|members| !members.is_empty());
    modes
}

/// The mean and covariance of weighted rows.
pub(super) fn moments(rows: &[(Vec<f64>, f64)]) -> (Vec<f64>, Vec<Vec<f64>>) {
    let (dim, mass) = (rows[0].0.len(), rows.iter().map(|row| row.1).sum::<f64>());
    let (mut mean, mut covariance) = (vec![0.0; dim], vec![vec![0.0; dim]; dim]);
    rows.iter().for_each(|(row, weight)| add_scaled(&mut mean, weight / mass, row));
    for (row, weight) in rows {
        let gap: Vec<_> = row.iter().zip(&mean).map(|(x, mean)| x - mean).collect();
        for (sums, own) in covariance.iter_mut().zip(&gap) {
            add_scaled(sums, own * weight / mass, &gap);
        }
    }
    (mean, covariance)
}
