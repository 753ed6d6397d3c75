//! The columns of a linear model, free of any noise, so that they serve many sets of data.

use std::sync::Arc;

use rayon::prelude::*;
use rheplicant::{Array, Shape};
use rheplicant_compile::Port;

use super::factor::{Factor, Layout};
use super::{Jacobian, Root};
use crate::latent::dimension;
use crate::{Error, Model, Result, Values};

/// The rows that one thread factorises. It is fixed, so that threads never change a result.
const PART: usize = 1 << 14;

/// The derivative of a prediction by latents in which it is linear. Unknowns that each touch only
/// their own channel, or sample, share one stored column.
#[derive(Clone, Debug)]
pub struct Design {
    layout: Layout,
    by_time: bool,
    shape: Shape,
    columns: Vec<Vec<f64>>,
}

/// A value for each cell: every `stride`th of `values`.
pub(crate) struct Column<'a> {
    pub values: &'a [f64],
    pub stride: usize,
}

impl Model {
    /// The design of the latents `names`, in that order, with the others `at` some values. It is
    /// refused unless the prediction is linear in them, short of saturation.
    pub fn design(&self, names: &[&str], at: &Values) -> Result<Design> {
        let (block, space) = (self.indices(names)?, &self.joint.space);
        self.require_linear(&block, at)?;
        let (centre, unclamped) = (space.flatten(at)?, self.unclamped(&block));
        // Op by op the derivative is a difference. A long step is then as right, and loses fewer digits.
        let zoom: f64 = if self.joint.predict.linearity(0, &block).is_some() { 1.0 } else { 1e5 };
        let unused = vec![Port::slow(1.0.into())];
        let moved = unclamped.joint.function(unused, move |joint, steps, device| {
            let values = joint.space.sites.iter().zip(steps);
            let values = values
                .map(|(site, step)| site.array(&centre).to_tensor(device) + step.clone() * zoom);
            let mut outputs = joint.predict.call(&values.collect::<Vec<_>>(), device)?;
            Ok(vec![(outputs.swap_remove(0) * zoom.recip()).into()])
        })?;
        let mut jacobian = Jacobian::new(self, &moved.pushforward(&block)?, &block);
        jacobian.move_to(&vec![0.0; dimension(self.sites())], Array::scalar(1.0))?;
        // Correlated noise mixes the cells that would tell shared columns apart.
        let merged = jacobian.merged(self.joint.likelihood.whitener.is_none())?;
        let (layout, by_time, columns) = merged
            .ok_or_else(|| Error::TooLarge { task: "compression", latents: self.names(&block) })?;
        Ok(Design { layout, by_time, shape: self.data().shape(), columns })
    }
}

impl Design {
    /// The number of unknowns.
    pub fn dim(&self) -> usize {
        self.layout.local.len() + self.layout.global.len()
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    pub(crate) fn is_merged(&self) -> bool {
        !self.layout.local.is_empty()
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        self.columns.iter().map(|values| Column { values, stride: 1 })
    }

    /// The triangle of `columns`, which are these [merged](Self::is_merged) ones and then others.
    pub(crate) fn root(&self, columns: &[Column], weights: &[f64]) -> Root {
        let ([samples, channels], mut layout) = (self.shape, self.layout.clone());
        layout.global.extend((self.dim()..).take(columns.len() - self.columns.len()));
        let grouped = |column: &Column| {
            let mut values = vec![0.0; weights.len()];
            column.weigh(0, weights, &mut values);
            match self.by_time {
                true => (0..values.len())
                    .map(|i| values[i % samples * channels + i / samples])
                    .collect(),
                false => values,
            }
        };
        let mut factor = Factor::zero(Arc::new(layout));
        factor.absorb(&mut columns.iter().map(grouped).collect::<Vec<_>>());
        let (rows, mut root) = (factor.to_matrix(), Root::zero(factor.dim()));
        root.absorb(rows.nrows(), |i, j| rows[(i, j)]);
        root
    }
}

impl Column<'_> {
    /// Writes its values from cell `first` on, times their weights. A weight of zero hides a NaN.
    pub fn weigh(&self, first: usize, weights: &[f64], out: &mut [f64]) {
        let weighed = |weight: f64, value: f64| if weight == 0.0 { 0.0 } else { weight * value };
        let (values, cells) =
            (&self.values[first * self.stride..], out.iter_mut().zip(&weights[first..]));
        if self.stride == 1 {
            cells.zip(values).for_each(|((out, &weight), &value)| *out = weighed(weight, value));
        } else {
            for (i, (out, &weight)) in cells.enumerate() {
                *out = weighed(weight, values[i * self.stride]);
            }
        }
    }
}

/// The triangle of weighted columns.
pub(crate) fn dense_root(columns: &[Column], weights: &[f64]) -> Root {
    let (cells, most) = (weights.len(), PART.max(32 * columns.len()));
    let part = |number: usize| {
        let (start, mut root) = (number * most, Root::zero(columns.len()));
        root.absorb_columns(most.min(cells - start), |j, first, out| {
            columns[j].weigh(start + first, weights, out)
        });
        root
    };
    if cells <= most {
        return part(0);
    }
    let parts: Vec<_> = (0..cells.div_ceil(most)).into_par_iter().map(part).collect();
    let join = |mut all: Root, part: Root| {
        all.absorb(part.dim(), |i, j| part.rows()[i][j]);
        all
    };
    parts.into_iter().reduce(join).expect("there are several parts")
}
