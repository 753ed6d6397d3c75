//! The Jacobian of the misfit by a group of latents, and its QR factor where that is affordable.
//!
//! A spectrum-valued latent usually touches only its own channel. One product with the Jacobian
//! then gives its column for every channel at once. That guess is tested each time it is used.

use std::sync::Arc;

use rheplicant::{Array, Key};

use super::factor::{Factor, Layout};
use crate::latent::dimension;
use crate::target::largest;
use crate::{Function, Model, Result, Runner, Site};

/// The most values that the columns may hold together (1 GiB), and the most multiplications that
/// their QR may take. Past either there is no factor, and solves rely on conjugate gradients.
const MAX_VALUES: usize = 1 << 27;
const MAX_WORK: usize = 1 << 37;

pub(crate) struct Jacobian {
    runner: Runner,
    /// All the model's latents, and those of the block, packed on their own.
    model_sites: Vec<Site>,
    pub sites: Vec<Site>,
    rows: usize,
    /// The length of the axis that groups the unknowns, and whether that axis is time.
    groups: usize,
    by_time: bool,
    channels: usize,
    /// Whether each latent of the block is taken to be local to the groups.
    local: Vec<bool>,
    /// Op by op the derivative is a finite difference, and so less exact.
    tolerance: f64,
}

impl Jacobian {
    /// `derivative` is the pushforward by `block` of a function of the latents and the precision.
    pub fn new(model: &Model, derivative: &Function, block: &[usize]) -> Self {
        let sites = model.packed(block);
        let grid = model.data().shape();
        let is_local = |site: &Site, axis: usize| grid[axis] > 1 && site.shape[axis] == grid[axis];
        let width = |axis| {
            sites
                .iter()
                .map(|site| site.range.len() / if is_local(site, axis) { grid[axis] } else { 1 })
                .sum::<usize>()
        };
        let axis = usize::from(width(1) <= width(0));
        Self {
            runner: derivative.runner(),
            model_sites: model.sites().to_vec(),
            rows: derivative.outputs()[0].iter().product(),
            groups: grid[axis],
            by_time: axis == 0,
            channels: grid[1],
            local: sites.iter().map(|site| is_local(site, axis)).collect(),
            tolerance: if derivative.linearity(0, &[]).is_some() { 1e-11 } else { 1e-6 },
            sites,
        }
    }

    /// Linearises at `point`, in the standard coordinates of the whole model.
    pub fn move_to(&mut self, point: &[f64], precision: Array) -> Result<()> {
        set_point(&mut self.runner, &self.model_sites, point, precision)
    }

    /// The Jacobian times a flat vector over the block.
    pub fn apply(&mut self, tangent: &[f64]) -> Result<Vec<f64>> {
        Ok(self.runner.evaluate(&[tangent])?.swap_remove(0).into_values())
    }

    /// `R` of the Jacobian's QR, unless it is too large or the Jacobian is not finite.
    pub fn factor(&mut self) -> Result<Option<Factor>> {
        loop {
            let layout = self.layout(&self.local);
            let width = layout.width();
            let values = width.saturating_mul(self.rows.max(width));
            if values > MAX_VALUES || values.saturating_mul(width) > MAX_WORK {
                return Ok(None);
            }
            let mut columns = self.columns(&layout)?;
            if !columns.iter().all(|column| largest(column).is_finite()) {
                return Ok(None);
            }
            if self.is_local(&layout, &columns)? {
                let mut factor = Factor::zero(Arc::new(layout));
                factor.absorb(&mut columns);
                return Ok(Some(factor));
            }
            drop(columns);
            self.demote()?;
        }
    }

    /// Makes global each latent that fails the test alone, or all of them if none does.
    fn demote(&mut self) -> Result<()> {
        let before = self.local.clone();
        for index in (0..before.len()).filter(|&index| before[index]) {
            let alone: Vec<_> = (0..before.len()).map(|other| other == index).collect();
            let layout = Layout { global: Vec::new(), ..self.layout(&alone) };
            let columns = self.columns(&layout)?;
            self.local[index] = self.is_local(&layout, &columns)?;
        }
        if self.local == before {
            self.local.fill(false);
        }
        Ok(())
    }

    fn layout(&self, is_local: &[bool]) -> Layout {
        let (mut local, mut global) = (Vec::new(), Vec::new());
        for (site, &is_local) in self.sites.iter().zip(is_local) {
            match (is_local, self.by_time) {
                (false, _) => global.extend(site.range.clone()),
                (true, false) => local.extend(site.range.clone()),
                (true, true) => local.extend(
                    (0..site.shape[1])
                        .flat_map(|k| site.range.clone().skip(k).step_by(site.shape[1])),
                ),
            }
        }
        Layout { groups: if local.is_empty() { 1 } else { self.groups }, local, global }
    }

    fn columns(&mut self, layout: &Layout) -> Result<Vec<Vec<f64>>> {
        let column = |ones: &[usize]| {
            let mut tangent = vec![0.0; dimension(&self.sites)];
            ones.iter().for_each(|&at| tangent[at] = 1.0);
            self.apply_grouped(&tangent)
        };
        layout.local.chunks(layout.groups).chain(layout.global.chunks(1)).map(column).collect()
    }

    /// As `apply`, ordered so that value `i` belongs to group `i % groups`.
    fn apply_grouped(&mut self, tangent: &[f64]) -> Result<Vec<f64>> {
        let product = self.apply(tangent)?;
        if !self.by_time {
            return Ok(product);
        }
        Ok((0..self.channels)
            .flat_map(|channel| product[channel..].iter().step_by(self.channels).copied())
            .collect())
    }

    /// Whether the merged columns reproduce the product with a random vector.
    fn is_local(&mut self, layout: &Layout, columns: &[Vec<f64>]) -> Result<bool> {
        if layout.local.is_empty() {
            return Ok(true);
        }
        let (mut stream, mut tangent) = (Key::new(0).stream(), vec![0.0; dimension(&self.sites)]);
        let weights: Vec<f64> = layout.local.iter().map(|_| 1.0 + stream.uniform()).collect();
        layout.local.iter().zip(&weights).for_each(|(&at, &weight)| tangent[at] = weight);
        let mut rest = self.apply_grouped(&tangent)?;
        let size = largest(&rest);
        for (column, weights) in columns.iter().zip(weights.chunks(layout.groups)) {
            for (rest, column) in rest.chunks_mut(layout.groups).zip(column.chunks(layout.groups)) {
                rest.iter_mut()
                    .zip(column.iter().zip(weights))
                    .for_each(|(rest, (value, weight))| *rest -= value * weight);
            }
        }
        Ok(largest(&rest) <= self.tolerance * size)
    }
}

/// Sets the slow inputs of a derivative of the misfit.
pub(super) fn set_point(
    runner: &mut Runner,
    sites: &[Site],
    point: &[f64],
    precision: Array,
) -> Result<()> {
    sites.iter().enumerate().try_for_each(|(index, site)| runner.set(index, site.array(point)))?;
    Ok(runner.set(sites.len(), precision)?)
}
