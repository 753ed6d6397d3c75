//! The `[grid]` section, joined with the axes that a data file brings.

use rheplicant::{Dimension, Grid, Label, State, Switch, linspace};
use rheplicant_radio::Observation;

use super::document::{Item, Value};
use super::values::LOWEST_BARE_FREQUENCY;
use crate::data::{Recording, read_array};
use crate::failure::{Failure, Result};

/// The most samples or channels: far more than a night, and few enough to hold.
const MAX_AXIS: usize = 1 << 26;

pub fn state(document: &Item, recording: Option<&Recording>) -> Result<State> {
    let state = switched(document, recording)?;
    Ok(match recording.and_then(|recording| recording.epoch) {
        Some(epoch) => state.with_meta(Observation::EPOCH, Label::Number(epoch)),
        None => state,
    })
}

/// A state with the axes and the switch.
fn switched(document: &Item, recording: Option<&Recording>) -> Result<State> {
    let keys = ["time", "freq", "switch", "dwell", "temperature"];
    let section = document.optional("grid", |grid| grid.keys(&keys))?;
    let (place, entry) =
        (section.unwrap_or(document), |key| section.and_then(|section| section.get(key)));
    // The size is refused before either axis is made.
    let count = |key| entry(key).and_then(|axis| axis.get("count")?.whole().ok());
    let counts = ["time", "freq"].map(|key| count(key).filter(|n| (1..=MAX_AXIS).contains(n)));
    place.blame(Grid::check_size(counts.map(|count| count.unwrap_or(1))))?;
    let time = entry("time").map(|item| axis(item, Dimension::Time)).transpose()?;
    let freq = entry("freq").map(|item| axis(item, Dimension::Frequency)).transpose()?;
    let planned_samples = time.as_ref().map(Vec::len);
    let time = recording.and_then(|r| r.time.clone()).or(time).unwrap_or(vec![0.0]);
    let freq = recording.and_then(|r| r.freq.clone()).or(freq);
    let missing =
        "there are no frequencies; add `freq` under [grid], or give data with a frequency column";
    let grid = place.blame(Grid::new(time, freq.ok_or_else(|| place.error(missing))?))?;
    let samples = grid.shape()[0];

    let switch = match (recording.and_then(|r| r.switch.clone()), entry("switch")) {
        (Some(recorded), _) => recorded,
        (None, None) => return Ok(State::new(&grid)),
        (None, Some(cycle)) => {
            if let (Some(recording), Some(planned)) =
                (recording, planned_samples.filter(|&planned| planned != samples))
            {
                let problem = format!(
                    "it has {samples} samples where [grid] plans {planned}, so the switch cycle \
                     may not line up"
                );
                return Err(Failure::in_file(
                    &recording.path,
                    format!("{problem}; add a `switch` column, or correct grid.time"),
                ));
            }
            if let Some(recording) = recording.filter(|r| r.time.as_deref().is_some_and(has_gaps)) {
                return Err(Failure::in_file(
                    &recording.path,
                    "its times have a gap, so the switch cycle may not line up; add a `switch` \
                     column, or flagged rows for the missing samples",
                ));
            }
            let (names, dwell) =
                (cycle.texts()?, place.optional("dwell", Item::whole::<usize>)?.unwrap_or(1));
            if names.is_empty() || dwell == 0 {
                return Err(cycle
                    .expected("at least one position, held for a `dwell` of at least one sample"));
            }
            Switch::new((0..samples).map(|sample| names[sample / dwell % names.len()]))
        }
    };
    place.blame(State::new(&grid).with_switch(None, switch))
}

/// Whether some step is so much longer than the usual one that a point seems to be missing.
pub fn has_gaps(axis: &[f64]) -> bool {
    let mut steps: Vec<_> = axis.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    steps.sort_unstable_by(f64::total_cmp);
    steps.last().is_some_and(|longest| *longest > 1.5 * steps[(steps.len() - 1) / 2])
}

fn axis(item: &Item, unit: Dimension) -> Result<Vec<f64>> {
    let Value::Table(_) = item.value else { return item.list(Some(unit)) };
    if let Some(file) = item.get("file") {
        item.keys(&["file", "column"])?;
        let column = item.optional("column", Item::text)?;
        let values = read_array(&file.file()?, column, Some(unit))?;
        let [rows, columns] = values.shape();
        if rows.min(columns) > 1 {
            return Err(file.error(format!(
                "it holds {rows} x {columns} values, but an axis is one list; name a `column`, or \
                 write decimal points if its commas mark decimals"
            )));
        }
        let is_low = values.values().iter().all(|value| value.abs() < LOWEST_BARE_FREQUENCY);
        if unit == Dimension::Frequency && column.is_none() && is_low {
            return Err(file.error(
                "these frequencies are too low for hertz; convert them, or add a heading such as \
                 `freq [MHz]` and name it as the `column`",
            ));
        }
        return Ok(values.into_values());
    }
    item.keys(&["from", "to", "step", "count", "file"])?;
    let quantity = |key| item.optional(key, |entry| entry.quantity(Some(unit)));
    let count: usize = item.require("count")?.whole()?;
    if !(1..=MAX_AXIS).contains(&count) {
        return Err(item.require("count")?.expected(&format!("a count between 1 and {MAX_AXIS}")));
    }
    let from = if unit == Dimension::Time {
        quantity("from")?.unwrap_or(0.0)
    } else {
        item.require("from")?.quantity(Some(unit))?
    };
    match (quantity("to")?, quantity("step")?) {
        (Some(to), None) => Ok(linspace(from, to, count)),
        (None, Some(step)) => Ok((0..count).map(|index| from + step * index as f64).collect()),
        _ => Err(item.expected("one of `to` and `step`")),
    }
}
