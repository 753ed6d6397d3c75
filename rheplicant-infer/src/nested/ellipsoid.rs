//! An ellipsoid around some points.

use std::f64::consts::PI;

use faer::{Mat, Side};
use rheplicant::Stream;
use rheplicant::slices::{add_scaled, dot};
use serde::{Deserialize, Serialize};
use statrs::function::gamma::ln_gamma;

/// Refits that leave out a third of the points, to see how far a new point may fall outside.
const BOOTSTRAPS: usize = 8;
/// The growth in volume on top of that.
const MARGIN: f64 = 1.25;

/// The points `centre + radius L z` with `|z| <= 1`, where `L L^T` is the points' covariance.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ellipsoid {
    pub centre: Vec<f64>,
    /// `L` and its inverse, row by row.
    root: Vec<f64>,
    inverse: Vec<f64>,
    pub radius: f64,
}

impl Ellipsoid {
    /// The ellipsoid of one standard deviation.
    pub fn of_covariance(points: &[&[f64]]) -> Self {
        let (dim, count) = (points[0].len(), points.len() as f64);
        let centre = mean(points);
        let (mut scatter, mut gap) = (vec![0.0; dim * dim], vec![0.0; dim]);
        for point in points {
            (0..dim).for_each(|i| gap[i] = point[i] - centre[i]);
            for (i, row) in scatter.chunks_mut(dim).enumerate() {
                row[..=i].iter_mut().zip(&gap).for_each(|(sum, other)| *sum += gap[i] * other);
            }
        }
        // Points that lie in a plane still get a volume.
        let factor = [1e-12, 1e-6, 1.0].into_iter().find_map(|ridge| {
            let entry = |i: usize, j: usize| {
                let value = scatter[i * dim + j] / count;
                if i == j { value * (1.0 + ridge) + 1e-34 } else { value }
            };
            Mat::from_fn(dim, dim, entry).llt(Side::Lower).ok()
        });
        let root = factor.map_or(Mat::identity(dim, dim), |factor| factor.L().to_owned());
        let mut inverse = Mat::identity(dim, dim);
        root.solve_lower_triangular_in_place(&mut inverse);
        let [root, inverse] = [root, inverse]
            .map(|matrix| (0..dim * dim).map(|at| matrix[(at / dim, at % dim)]).collect());
        Self { centre, root, inverse, radius: 1.0 }
    }

    /// One that very likely also holds the next point from the same source (Buchner 2016).
    pub fn bounding(points: &[&[f64]], stream: &mut Stream) -> Self {
        let mut growth: f64 = 1.0;
        for _ in 0..BOOTSTRAPS {
            let (left_out, kept): (Vec<_>, Vec<_>) =
                points.iter().partition(|_| stream.uniform() < 1.0 / 3.0);
            if kept.len() > points[0].len() + 1 {
                let trial = Self::of_covariance(&kept);
                growth = growth.max(trial.reach(&left_out) / trial.reach(&kept));
            }
        }
        let shape = Self::of_covariance(points);
        let margin = MARGIN.powf((shape.centre.len() as f64).recip());
        Self { radius: shape.reach(points).max(1.0) * growth * margin, ..shape }
    }

    /// The same shape around points that are too few to have one of their own.
    pub fn moved_to(&self, points: &[&[f64]]) -> Self {
        let moved = Self { centre: mean(points), ..self.clone() };
        Self { radius: 1.5 * moved.reach(points).max(1e-3), ..moved }
    }

    /// The same, grown to at least this volume.
    pub fn at_least(self, log_volume: f64) -> Self {
        let shortfall = (log_volume - self.log_volume()).max(0.0);
        Self { radius: self.radius * (shortfall / self.centre.len() as f64).exp(), ..self }
    }

    pub fn log_volume(&self) -> f64 {
        let half = 0.5 * self.centre.len() as f64;
        half * (PI * self.radius * self.radius).ln() - ln_gamma(half + 1.0) + self.log_det()
    }

    /// The logarithm of the determinant of `L`.
    pub fn log_det(&self) -> f64 {
        self.root.iter().step_by(self.centre.len() + 1).map(|entry| entry.ln()).sum()
    }

    /// A point's offset from the centre, in standard deviations.
    pub fn whiten(&self, point: &[f64]) -> impl Iterator<Item = f64> {
        self.inverse.chunks(point.len()).enumerate().map(move |(i, row)| {
            row[..=i]
                .iter()
                .zip(point.iter().zip(&self.centre))
                .map(|(l, (x, c))| l * (x - c))
                .sum()
        })
    }

    pub fn distance_squared(&self, point: &[f64]) -> f64 {
        self.whiten(point).map(|z| z * z).sum()
    }

    pub fn contains(&self, point: &[f64]) -> bool {
        self.distance_squared(point) <= self.radius * self.radius
    }

    /// Replaces `z` by `L z`.
    pub fn colour(&self, z: &mut [f64]) {
        for (i, row) in self.root.chunks(z.len()).enumerate().rev() {
            z[i] = dot(&row[..=i], &z[..=i]);
        }
    }

    /// A uniform draw from inside.
    pub fn draw(&self, stream: &mut Stream, point: &mut [f64]) {
        stream.fill_normal(point);
        let length = self.radius * stream.uniform().powf((point.len() as f64).recip());
        let scale = length / dot(point, point).sqrt();
        self.colour(point);
        point.iter_mut().zip(&self.centre).for_each(|(x, centre)| *x = centre + scale * *x);
    }

    fn reach(&self, points: &[&[f64]]) -> f64 {
        points.iter().map(|point| self.distance_squared(point)).fold(0.0, f64::max).sqrt()
    }
}

pub(super) fn mean(points: &[&[f64]]) -> Vec<f64> {
    let mut sum = vec![0.0; points[0].len()];
    points.iter().for_each(|point| add_scaled(&mut sum, 1.0, point));
    sum.into_iter().map(|sum| sum / points.len() as f64).collect()
}
