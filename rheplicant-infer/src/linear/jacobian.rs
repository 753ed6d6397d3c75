//! The Jacobian of the misfit by a group of latents, and its QR factor where that is affordable.
//!
//! A spectrum-valued latent usually touches only its own channel. One product with the Jacobian
//! then gives its column for every channel at once. That guess is tested each time it is used.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use rheplicant::slices::largest;
use rheplicant::{Array, Key};

use super::Coloured;
use super::factor::{Factor, Layout};
use super::triangle::{self, Outcome};
use crate::latent::dimension;
use crate::{Function, Model, Result, Runner, Site};

/// The most values that the columns may hold together (1 GiB), and the most multiplications that
/// their QR may take. Past either there is no factor, and solves rely on conjugate gradients.
const MAX_VALUES: usize = 1 << 27;
const MAX_WORK: usize = 1 << 37;

/// From this many rows, a narrow Jacobian is factorised by a program of its own. That seldom
/// stores a column, so it may have more values.
const TALL: usize = 1 << 17;
const MAX_TALL_VALUES: usize = 1 << 29;

/// Those programs, for each choice of local latents. Jacobians of one derivative can share them.
pub(super) type Triangles = Arc<Mutex<HashMap<Vec<bool>, Function>>>;

type Merged = (Layout, bool, Vec<Vec<f64>>);

pub(crate) struct Jacobian {
    derivative: Function,
    runner: Runner,
    /// The point and the precision.
    at: (Vec<f64>, Array),
    pub(super) triangles: Triangles,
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
    is_compiled: bool,
    /// A quicker way to the factor.
    coloured: Option<Box<Coloured>>,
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
            derivative: derivative.clone(),
            runner: derivative.runner(),
            at: Default::default(),
            triangles: Triangles::default(),
            model_sites: model.sites().to_vec(),
            rows: derivative.outputs()[0].iter().product(),
            groups: grid[axis],
            by_time: axis == 0,
            channels: grid[1],
            local: sites.iter().map(|site| is_local(site, axis)).collect(),
            is_compiled: derivative.linearity(0, &[]).is_some(),
            coloured: None,
            sites,
        }
    }

    /// Lets a Jacobian by standard coordinates go through the physical values, if the block has a
    /// prior on a whole field.
    pub fn through_fields(
        mut self,
        model: &Model,
        block: &[usize],
        with_noise_level: bool,
    ) -> Result<Self> {
        if self.is_compiled {
            self.coloured = Coloured::new(model, block, with_noise_level)?.map(Box::new);
        }
        Ok(self)
    }

    pub(super) fn derivative(&self) -> &Function {
        &self.derivative
    }

    /// Linearises at `point`, in the standard coordinates of the whole model.
    pub fn move_to(&mut self, point: &[f64], precision: Array) -> Result<()> {
        self.at = (point.to_vec(), precision.clone());
        set_point(&mut self.runner, &self.model_sites, point, precision)
    }

    /// The Jacobian times a flat vector over the block.
    pub fn apply(&mut self, tangent: &[f64]) -> Result<Vec<f64>> {
        Ok(self.runner.evaluate(&[tangent])?.swap_remove(0).into_values())
    }

    /// `R` of the Jacobian's QR, unless it is too large or the Jacobian is not finite.
    pub fn factor(&mut self) -> Result<Option<Factor>> {
        if let Some(coloured) = &mut self.coloured {
            return coloured.factor(&self.at.0, &self.at.1);
        }
        loop {
            let layout = self.layout(&self.local);
            let width = layout.width();
            let values = width.saturating_mul(self.rows.max(width));
            let outcome = if self.is_tall(&layout) && values <= MAX_TALL_VALUES {
                self.factor_tall(layout)?
            } else if values <= MAX_VALUES && values.saturating_mul(width) <= MAX_WORK {
                self.factor_on_host(layout)?
            } else {
                return Ok(None);
            };
            match outcome {
                Outcome::Factor(factor) => return Ok(Some(factor)),
                Outcome::NotFinite => return Ok(None),
                Outcome::NotLocal => self.demote()?,
            }
        }
    }

    /// The columns in the order of the cells, unless they are too many, with their layout and
    /// whether its groups are samples. Only with `share` may a column stand for several unknowns.
    pub(super) fn merged(&mut self, share: bool) -> Result<Option<Merged>> {
        self.local.iter_mut().for_each(|local| *local &= share);
        loop {
            let layout = self.layout(&self.local);
            if layout.width().saturating_mul(self.rows) > MAX_VALUES {
                return Ok(None);
            }
            let mut columns = self.columns(&layout)?;
            if self.is_local(&layout, &columns)? {
                for column in columns.iter_mut().filter(|_| self.by_time) {
                    let cell =
                        |i: usize| column[i % self.channels * self.groups + i / self.channels];
                    *column = (0..self.rows).map(cell).collect();
                }
                return Ok(Some((layout, self.by_time, columns)));
            }
            self.demote()?;
        }
    }

    fn is_tall(&self, layout: &Layout) -> bool {
        // Rows for the noise level lie below the grid's, and so break up the groups of a sample.
        let stacked = self.by_time && self.rows != self.groups * self.channels;
        self.rows >= TALL && layout.width() <= triangle::MAX_WIDTH && self.is_compiled && !stacked
    }

    fn factor_tall(&self, layout: Layout) -> Result<Outcome> {
        let triangles = || self.triangles.lock().unwrap_or_else(PoisonError::into_inner);
        let known = triangles().get(&self.local).cloned();
        let function = known.map_or_else(
            || {
                let axis = usize::from(!self.by_time);
                triangle::compile(&self.derivative, &self.sites, &layout, axis, self.probe(&layout))
            },
            Ok,
        )?;
        let mut runner = triangles().entry(self.local.clone()).or_insert(function).runner();
        set_point(&mut runner, &self.model_sites, &self.at.0, self.at.1.clone())?;
        Ok(triangle::read(&runner.evaluate(&[])?, layout, self.tolerance()))
    }

    fn factor_on_host(&mut self, layout: Layout) -> Result<Outcome> {
        let mut columns = self.columns(&layout)?;
        if !columns.iter().all(|column| largest(column).is_finite()) {
            return Ok(Outcome::NotFinite);
        }
        if !self.is_local(&layout, &columns)? {
            return Ok(Outcome::NotLocal);
        }
        let mut factor = Factor::zero(Arc::new(layout));
        factor.absorb(&mut columns);
        Ok(Outcome::Factor(factor))
    }

    /// Op by op the derivative is a finite difference, and so less exact.
    fn tolerance(&self) -> f64 {
        if self.is_compiled { 1e-11 } else { 1e-6 }
    }

    /// A random vector over the local unknowns.
    fn probe(&self, layout: &Layout) -> Vec<f64> {
        let (mut stream, mut tangent) = (Key::new(0).stream(), vec![0.0; dimension(&self.sites)]);
        layout.local.iter().for_each(|&at| tangent[at] = 1.0 + stream.uniform());
        tangent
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
        layout
            .tangents(dimension(&self.sites))
            .map(|tangent| self.apply_grouped(&tangent))
            .collect()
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
        let tangent = self.probe(layout);
        let weights: Vec<f64> = layout.local.iter().map(|&at| tangent[at]).collect();
        let mut rest = self.apply_grouped(&tangent)?;
        let size = largest(&rest);
        for (column, weights) in columns.iter().zip(weights.chunks(layout.groups)) {
            for (rest, column) in rest.chunks_mut(layout.groups).zip(column.chunks(layout.groups)) {
                rest.iter_mut()
                    .zip(column.iter().zip(weights))
                    .for_each(|(rest, (value, weight))| *rest -= value * weight);
            }
        }
        Ok(largest(&rest) <= self.tolerance() * size)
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
