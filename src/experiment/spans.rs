//! Flags written in the experiment: `flags = { freq = [["64 MHz", "66 MHz"]] }`.

use rheplicant::{Dimension, Grid, Mask};

use super::document::Item;
use crate::failure::Result;

/// The cells in any of the spans of time or frequency, ends included.
pub fn flags(table: &Item, grid: &Grid) -> Result<Mask> {
    table.keys(&["time", "freq"])?;
    let time = covered(table.get("time"), grid.time(), Dimension::Time)?;
    let freq = covered(table.get("freq"), grid.freq(), Dimension::Frequency)?;
    Ok(Mask::from_fn(grid.shape(), |sample, channel| time[sample] || freq[channel]))
}

fn covered(spans: Option<&Item>, axis: &[f64], unit: Dimension) -> Result<Vec<bool>> {
    let mut covered = vec![false; axis.len()];
    for span in spans.map_or(&[][..], Item::each) {
        match span.list(Some(unit))?[..] {
            [low, high] if low <= high => {
                covered.iter_mut().zip(axis).for_each(|(is, at)| *is |= (low..=high).contains(at));
            }
            _ => {
                return Err(
                    span.expected("a list of [low, high], as in [[\"64 MHz\", \"66 MHz\"]]")
                );
            }
        }
    }
    Ok(covered)
}
