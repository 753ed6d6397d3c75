//! Points and weights that integrate over the hyperparameters, from their log density alone.

use std::collections::HashSet;
use std::f64::consts::TAU;

use faer::{ColRef, Mat, Side};
use rheplicant::{Array, Key};
use rheplicant_infer::{Descent, Driver, Evaluator, Map, Polish, Posterior, Site, Target};

use super::conditional::combine;
use super::{Inla, Integration};
use crate::sparse::dot;
use crate::{Error, Result};

/// The step of the differences that give a gradient, in standard coordinates.
const STEP: f64 = 1e-3;
const MAX_POINTS: usize = 20_000;
/// A composite design's outer points lie this many times `sqrt(dim)` standard deviations out.
const STRETCH: f64 = 1.1;

/// Such a design is rough if a half of an axis is wider or narrower than the Gaussian's by this fraction.
const MAX_SKEW: f64 = 0.2;

const AT_PEAK: &str = "The hyperparameters are held at their peak, so the error bars leave out their \
                       uncertainty.";
const SKEWED: &str = "The hyperparameters are far from Gaussian, so the composite design is rough. Check \
                      it against a grid, or against NUTS.";

pub(super) type Density<'a> = &'a (dyn Fn(&[f64]) -> Result<f64> + Sync);

pub(super) struct Design {
    /// Standard coordinates, the peak first, with weights that sum to 1.
    pub points: Vec<(Vec<f64>, f64)>,
    pub log_evidence: f64,
    pub warning: Option<&'static str>,
}

/// The density as the optimiser sees it. Where it fails, it is zero.
#[derive(Clone)]
struct Surface<'a>(Density<'a>, Vec<Site>);

impl Target for Surface<'_> {
    fn sites(&self) -> &[Site] {
        &self.1
    }

    fn evaluator(&self) -> rheplicant_infer::Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(self.clone()))
    }
}

impl Evaluator for Surface<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> rheplicant_infer::Result<f64> {
        let Ok(value) = (self.0)(point) else { return Ok(f64::NEG_INFINITY) };
        let mut is_flat = true;
        for (axis, slope) in gradient.iter_mut().enumerate() {
            let at = |step| (self.0)(&along(point, axis, step)).unwrap_or(f64::NAN);
            let (ahead, behind) = (at(STEP), at(-STEP));
            *slope = (ahead - behind) / (2.0 * STEP);
            // With many data a slope of 1e-5 is below rounding, and a thousandth of an sd will do.
            let sd = STEP / (2.0 * value - ahead - behind).sqrt();
            is_flat &= slope.abs() < 1e-5 || slope.abs() * sd < 1e-3;
        }
        if is_flat {
            gradient.fill(0.0);
        }
        Ok(value)
    }
}

fn along(point: &[f64], axis: usize, step: f64) -> Vec<f64> {
    let mut moved = point.to_vec();
    moved[axis] += step;
    moved
}

/// The density in coordinates that are zero at its peak, and in which its curvature there is 1.
struct Frame<'a> {
    density: Density<'a>,
    driver: &'a Driver,
    peak: Vec<f64>,
    height: f64,
    axes: Mat<f64>,
    log_volume: f64,
}

impl<'a> Frame<'a> {
    fn new(density: Density<'a>, peak: Vec<f64>, driver: &'a Driver) -> Result<Self> {
        let (dim, height) = (peak.len(), density(&peak)?);
        // Steps of 0.01 give rough axes, and steps of half an sd along those give the curvature.
        let axes = Mat::identity(dim, dim);
        let mut frame = Self { density, driver, peak, height, axes, log_volume: 0.0 };
        for step in if dim > 0 { &[0.01, 0.5][..] } else { &[] } {
            frame.straighten(*step)?;
        }
        Ok(frame)
    }

    fn straighten(&mut self, step: f64) -> Result<()> {
        let (dim, zero) = (self.peak.len(), vec![0.0; self.peak.len()]);
        let pairs = (0..dim).flat_map(|i| (0..=i).map(move |j| (i, j)));
        let both = |(i, j)| [0.5, -0.5].map(|h| along(&along(&zero, i, h * step), j, h * step));
        let falls = self.falls(&pairs.flat_map(both).collect::<Vec<_>>())?;
        // The curvature along the mean of two axes, which for one axis is its own.
        let bend = |i: usize, j: usize| {
            let at = 2 * (i.max(j) * (i.max(j) + 1) / 2 + i.min(j));
            (falls[at] + falls[at + 1]) / (step * step)
        };
        let hessian =
            Mat::from_fn(dim, dim, |i, j| 2.0 * bend(i, j) - 0.5 * (bend(i, i) + bend(j, j)));
        let no_peak = || Error::Inla("the hyperparameters have no well-defined peak".into());
        let eigen = hessian.self_adjoint_eigen(Side::Lower).map_err(|_| no_peak())?;
        let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
        if !values.iter().all(|value| *value > 0.0 && value.is_finite()) {
            return Err(no_peak());
        }
        self.axes =
            &self.axes * Mat::from_fn(dim, dim, |i, j| eigen.U()[(i, j)] / values[j].sqrt());
        self.log_volume -= values.iter().map(|value| 0.5 * value.ln()).sum::<f64>();
        Ok(())
    }

    fn locate(&self, z: &[f64]) -> Vec<f64> {
        let offset: Vec<f64> = (&self.axes * ColRef::from_slice(z)).iter().copied().collect();
        combine(&self.peak, 1.0, &offset)
    }

    /// How far the log density at each point is below the peak.
    fn falls(&self, points: &[Vec<f64>]) -> Result<Vec<f64>> {
        let job = |_: &mut (), index: usize, _| Ok((self.density)(&self.locate(&points[index])));
        let values = self.driver.batches("exploring", points.len(), || Ok(()), job)?;
        values.into_iter().map(|value| Ok(self.height - value?)).collect()
    }

    /// The cells that connect to the peak within a fall of `drop`, and their neighbours, each with the
    /// logarithm of its mass.
    fn grid(&self, step: f64, drop: f64) -> Result<Vec<(Vec<f64>, f64)>> {
        let dim = self.peak.len();
        let (mut wave, mut points) = (vec![vec![0; dim]], Vec::new());
        let mut seen: HashSet<Vec<i32>> = wave.iter().cloned().collect();
        while !wave.is_empty() {
            if seen.len() > MAX_POINTS {
                let reason = format!("the hyperparameters need a grid of over {MAX_POINTS} points");
                return Err(Error::Inla(reason));
            }
            let place = |cell: &Vec<i32>| cell.iter().map(|&k| f64::from(k) * step).collect();
            let places: Vec<Vec<f64>> = wave.iter().map(place).collect();
            let (falls, cells) = (self.falls(&places)?, std::mem::take(&mut wave));
            for ((cell, place), fall) in cells.into_iter().zip(places).zip(falls) {
                points.push((place, dim as f64 * step.ln() - fall));
                for side in (0..2 * dim).filter(|_| fall <= drop) {
                    let mut next = cell.clone();
                    next[side / 2] += if side % 2 == 0 { 1 } else { -1 };
                    wave.extend(seen.insert(next.clone()).then_some(next));
                }
            }
        }
        Ok(points)
    }

    /// A central composite design, which is exact for a Gaussian's mass, mean and covariance. Each
    /// half of each axis is stretched to the density's own width there.
    fn composite(&self, widths: &[f64]) -> Result<Vec<(Vec<f64>, f64)>> {
        let (dim, zero) = (self.peak.len(), vec![0.0; self.peak.len()]);
        let radius = STRETCH * (dim as f64).sqrt();
        let width = |axis: usize, z: f64| match [widths[2 * axis], widths[2 * axis + 1]] {
            [ahead, behind] if z == 0.0 => 0.5 * (ahead + behind),
            both => both[usize::from(z < 0.0)],
        };
        let mut nodes = vec![zero.clone()];
        nodes.extend(star(dim, radius).into_iter().chain(corners(dim).filter(|_| dim > 1)));
        let stretch = |z: &Vec<f64>| z.iter().enumerate().map(|(k, &z)| z * width(k, z)).collect();
        let places: Vec<Vec<f64>> = nodes.iter().map(stretch).collect();
        let outer = STRETCH.powi(-2);
        let log_mass = |(index, (z, fall)): (usize, (&Vec<f64>, f64))| {
            let share = if index == 0 { 1.0 - outer } else { outer / (nodes.len() - 1) as f64 };
            let volume: f64 =
                z.iter().enumerate().map(|(k, &z)| width(k, z) * TAU.sqrt()).product();
            (share * volume).ln() + 0.5 * dot(z, z) - fall
        };
        let masses: Vec<_> =
            nodes.iter().zip(self.falls(&places)?).enumerate().map(log_mass).collect();
        Ok(places.into_iter().zip(masses).collect())
    }
}

/// The points this far along each half of each axis.
fn star(dim: usize, length: f64) -> Vec<Vec<f64>> {
    (0..2 * dim).map(|k| along(&vec![0.0; dim], k / 2, length * [1.0, -1.0][k % 2])).collect()
}

/// The fewest corners of a cube, by a greedy search, on which no product of up to four coordinates
/// is constant.
fn corners(dim: usize) -> impl Iterator<Item = Vec<f64>> {
    let mut masks = vec![0usize];
    for _ in 0..dim {
        let pairs: Vec<_> = masks.iter().flat_map(|a| masks.iter().map(move |b| a ^ b)).collect();
        let is_new = |mask: &usize| masks.iter().all(|other| !pairs.contains(&(mask ^ other)));
        masks.extend((1..).find(is_new));
    }
    (0..(masks[dim] + 1).next_power_of_two()).map(move |corner| {
        let sign = |mask: &usize| [STRETCH, -STRETCH][(corner & mask).count_ones() as usize % 2];
        masks[1..].iter().map(sign).collect()
    })
}

impl Inla {
    /// The peak of the density, sought from zero and from draws of order 1.
    pub(super) fn peak(&self, density: Density, dim: usize, driver: &Driver) -> Result<Vec<f64>> {
        if dim == 0 {
            return Ok(Vec::new());
        }
        let descent = Descent { steps: 1, ..Descent::default() };
        let map =
            Map { starts: Some(self.starts), descent, polish: Polish::Lbfgs, ..Map::default() };
        let surface = Surface(density, Site::pack([("hyperparameters", [1, dim])]));
        Ok(map.optimise(&surface, driver)?.swap_remove(0).point)
    }

    pub(super) fn design(
        &self,
        density: Density,
        peak: Vec<f64>,
        driver: &Driver,
    ) -> Result<Design> {
        let (dim, frame) = (peak.len(), Frame::new(density, peak, driver)?);
        if frame.falls(&star(dim, 0.1))?.iter().any(|fall| fall.is_nan() || *fall < 0.0) {
            return Err(Error::Inla("the search did not reach the hyperparameters' peak".into()));
        }
        // The width of each half of each axis, against the Gaussian's, judged this far out.
        let widths = |reach: f64| -> Result<Vec<f64>> {
            let width = |fall: f64| (2.0 * fall / (reach * reach)).clamp(0.1, 10.0).sqrt().recip();
            Ok(frame.falls(&star(dim, reach))?.into_iter().map(width).collect())
        };
        let is_skewed = widths(3.0)?.iter().any(|width| width.ln().abs() > MAX_SKEW);
        let integration = match self.integration {
            _ if dim == 0 => Integration::Mode,
            Integration::Auto if dim <= 2 || (is_skewed && dim <= 3) => Integration::Grid,
            Integration::Auto => Integration::Composite,
            chosen => chosen,
        };
        let points = match integration {
            Integration::Grid => frame.grid(self.step, self.drop)?,
            Integration::Composite => frame.composite(&widths(2f64.sqrt())?)?,
            _ => vec![(vec![0.0; dim], 0.5 * dim as f64 * TAU.ln())],
        };
        let total: f64 = points.iter().map(|(_, log_mass)| log_mass.exp()).sum();
        if !total.is_finite() {
            return Err(Error::Inla("the hyperparameters' density is not finite".into()));
        }
        let points = points.iter().map(|(z, log_mass)| (frame.locate(z), log_mass.exp() / total));
        let log_evidence = frame.height + frame.log_volume + total.ln();
        let warning = match integration {
            Integration::Mode if dim > 0 => Some(AT_PEAK),
            Integration::Composite if is_skewed => Some(SKEWED),
            _ => None,
        };
        Ok(Design { points: points.collect(), log_evidence, warning })
    }
}

impl Design {
    /// `count` draws in a random order. `draw` gives so many at a point, end to end.
    pub fn posterior(
        &self,
        sites: &[Site],
        count: usize,
        driver: &Driver,
        draw: impl Fn(&[f64], usize, Key) -> Result<Vec<f64>> + Sync,
    ) -> Result<Posterior> {
        let dim = sites.iter().map(|site| site.range.len()).sum();
        Posterior::check_size(count, dim)?;
        let (mut stream, mut ends) = (driver.key().child(0).stream(), vec![0]);
        let mut sum = stream.uniform();
        for (_, weight) in &self.points[..self.points.len() - 1] {
            sum += weight * count as f64;
            ends.push(count.min(sum as usize));
        }
        ends.push(count);
        let job = |_: &mut (), index: usize, key| match ends[index + 1] - ends[index] {
            0 => Ok(Ok(Vec::new())),
            count => Ok(draw(&self.points[index].0, count, key)),
        };
        let parts = driver.child(1).batches("drawing", self.points.len(), || Ok(()), job)?;
        let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
        let rows = parts.iter().flat_map(|part| part.chunks(dim));
        let mut rows: Vec<_> = rows.map(|row| (stream.uniform(), row)).collect();
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        let draws = Array::from_fn([count, dim], |row, column| rows[row].1[column]);
        let mut posterior = Posterior::from_draws("inla", sites, draws)?;
        posterior.log_evidence = Some(self.log_evidence);
        let values = self.points.len();
        posterior.notes.extend((values > 1).then(|| format!(
"This is INLA's approximation. The hyperparameters take only the {values} values that \
                 integrate over them, so their quantiles are coarse.")));
        posterior.notes.extend(self.warning.map(String::from));
        Ok(posterior)
    }
}
