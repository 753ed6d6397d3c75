//! A sampling prior made from an earlier posterior (Petrosyan & Handley 2022).
//!
//! It is built where the prior is a standard normal: on the normal quantiles of the cube.

use std::f64::consts::SQRT_2;

use rheplicant::slices::dot;
use statrs::function::erf::{erfc, erfc_inv};

use super::ellipsoid::Ellipsoid;
use crate::Target;

/// The share of the sampling prior that is still the prior.
const DEFENCE: f64 = 0.2;
/// How many times wider than the earlier posterior the rest is.
const WIDENING: f64 = 2.0;

pub(super) struct Warm(Ellipsoid);

impl Warm {
    /// From draws in standard coordinates.
    pub fn new(target: &dyn Target, draws: &[Vec<f64>]) -> Self {
        let normal: Vec<_> = draws.iter().map(|draw| normal_quantiles(target, draw)).collect();
        Self(Ellipsoid::of_covariance(&normal.iter().map(Vec::as_slice).collect::<Vec<_>>()))
    }

    /// The prior's quantiles at a point of the sampling prior's cube, and the log of the prior over
    /// the sampling prior there.
    pub fn to_prior(&self, cube: &[f64]) -> (Vec<f64>, f64) {
        let (choice, cube) = (cube[0], &cube[1..]);
        let mut z: Vec<_> = cube.iter().map(|level| -SQRT_2 * erfc_inv(2.0 * level)).collect();
        if choice > DEFENCE {
            self.0.colour(&mut z);
            z.iter_mut().zip(&self.0.centre).for_each(|(z, centre)| *z = centre + WIDENING * *z);
        }
        let log_width = self.0.log_det() + z.len() as f64 * WIDENING.ln();
        let excess = 0.5 * (dot(&z, &z) - self.0.distance_squared(&z) / (WIDENING * WIDENING));
        let mixture = super::log_add(DEFENCE.ln(), (1.0 - DEFENCE).ln() + excess - log_width);
        (z.into_iter().map(level).collect(), -mixture)
    }
}

fn level(z: f64) -> f64 {
    (0.5 * erfc(-z / SQRT_2)).clamp(f64::MIN_POSITIVE, 1.0 - f64::EPSILON)
}

/// Each coordinate rises with its own quantile alone, so all are bisected at once.
fn normal_quantiles(target: &dyn Target, draw: &[f64]) -> Vec<f64> {
    let (mut z, mut point) = (vec![0.0; draw.len()], draw.to_vec());
    for halving in 0..50 {
        target.cube_to_point(&z.iter().copied().map(level).collect::<Vec<_>>(), &mut point);
        for (z, (wanted, found)) in z.iter_mut().zip(draw.iter().zip(&point)) {
            *z += (4.0 * 0.5f64.powi(halving)).copysign(wanted - found);
        }
    }
    z
}
