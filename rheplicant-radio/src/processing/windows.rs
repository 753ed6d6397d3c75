//! Flags from the residuals' sums over sliding windows, which show interference that no cell does.

use rayon::prelude::*;
use rheplicant::Shape;

use super::surface::Residuals;

/// Working memory. It is kept from one use to the next, since fresh pages cost more than the sums.
#[derive(Default)]
pub(super) struct Windows {
    sums: Vec<f64>,
    counts: Vec<f64>,
}

impl Windows {
    /// Flags each box whose mean over its good cells is more than `threshold` of such means' widths.
    pub fn flag_boxes(&mut self, surface: &mut Residuals, sides: Shape, threshold: f64) {
        let (width, sides) =
            (surface.width, [0, 1].map(|axis| sides[axis].min(surface.shape()[axis])));
        let leads = sides.map(|side| side / 2);
        self.gather(surface, leads, sides);
        // Over the root of the count, so that a box at an edge or among flags has the same width.
        self.sums
            .iter_mut()
            .zip(&self.counts)
            .for_each(|(sum, count)| *sum /= count.max(1.0).sqrt());
        let limit = threshold * surface.robust_width(&self.sums);
        self.sums
            .iter_mut()
            .zip(&surface.flags)
            .for_each(|(sum, &flag)| *sum = f64::from(!flag && *sum > limit));
        self.spread(&mut surface.flags, width, leads, sides);
    }

    /// Flags each run of `len` cells, along either axis, whose good cells have a mean beyond
    /// `threshold` widths. Runs that are too low count too, or the noise that is left would be biased.
    pub fn flag_runs(&mut self, surface: &mut Residuals, len: usize, threshold: f64) {
        let (shape, limit) = (surface.shape(), threshold * surface.sigma);
        for axis in (0..2).filter(|&axis| len <= shape[axis]) {
            let sides = [0, 1].map(|other| if other == axis { len } else { 1 });
            self.gather(surface, [0, 0], sides);
            let rows = self.sums.chunks_mut(shape[1]).zip(self.counts.chunks(shape[1]));
            for (t, (sums, counts)) in rows.enumerate() {
                for (n, (sum, &count)) in sums.iter_mut().zip(counts).enumerate() {
                    let is_whole = [t, n][axis] + len <= shape[axis];
                    *sum = f64::from(is_whole && count > 0.5 && sum.abs() > limit * count);
                }
            }
            self.spread(&mut surface.flags, shape[1], [0, 0], sides);
        }
    }

    /// Sums and counts the good cells in the window of each cell.
    fn gather(&mut self, surface: &Residuals, leads: Shape, sides: Shape) {
        self.counts.clear();
        self.counts.extend(surface.flags.iter().map(|&flag| f64::from(!flag)));
        self.sums.clear();
        self.sums.extend(self.counts.iter().zip(&surface.values).map(|(good, value)| good * value));
        let sum = |values| slide(values, surface.width, leads, sides);
        rayon::join(|| sum(&mut self.sums), || sum(&mut self.counts));
    }

    /// Flags the window of each cell whose sum is 1.
    fn spread(&mut self, flags: &mut [bool], width: usize, leads: Shape, sides: Shape) {
        slide(&mut self.sums, width, [0, 1].map(|axis| sides[axis] - 1 - leads[axis]), sides);
        flags.iter_mut().zip(&self.sums).for_each(|(flag, &hits)| *flag |= hits > 0.5);
    }
}

/// Replaces each value by the sum over its window, as far as that lies on the grid. The window
/// starts `leads` cells before the value along each axis.
fn slide(values: &mut [f64], width: usize, leads: Shape, sides: Shape) {
    if sides[1] > 1 {
        values.par_chunks_mut(width).for_each(|row| slide_along(row, 1, leads[1], sides[1]));
    }
    if sides[0] > 1 {
        slide_along(values, width, leads[0], sides[0]);
    }
}

/// The same along the first axis alone, as differences of running sums.
#[inline(always)]
fn slide_along(values: &mut [f64], width: usize, lead: usize, len: usize) {
    let height = values.len() / width;
    (width..values.len()).for_each(|cell| values[cell] += values[cell - width]);
    // The running sums that have been overwritten, but are still to be subtracted.
    let mut behind = vec![0.0; (lead + 1) * width];
    for (t, slot) in (0..height).zip((0..=lead).cycle()) {
        let last = (t + len - 1 - lead).min(height - 1);
        for (n, before) in behind[slot * width..][..width].iter_mut().enumerate() {
            let sum = values[last * width + n] - *before;
            *before = std::mem::replace(&mut values[t * width + n], sum);
        }
    }
}
