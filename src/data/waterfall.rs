//! Arranges a table with one row for each cell into a waterfall.

use std::path::Path;

use rheplicant::{Array, Mask, Switch};

use super::table::Table;
use super::{Recording, Role};
use crate::failure::{Failure, Result};

/// With fewer than one cell in this many filled, the rows were not taken on a grid.
const SPARSEST: usize = 16;

/// Both axes come out in ascending order, and a cell that has no row is flagged.
pub fn gather(path: &Path, table: &Table) -> Result<Recording> {
    let count = table.lines.len();
    let flags = table.numbers(Role::Flag, |_| false)?;
    let is_flagged = |row: usize| flags.as_ref().is_some_and(|flags| flags[row] != 0.0);
    let weights = table.numbers(Role::Weight, is_flagged)?;
    let ignored =
        |row: usize| is_flagged(row) || weights.as_ref().is_some_and(|weights| weights[row] == 0.0);
    let (values, sigma) =
        (table.numbers(Role::Value, ignored)?, table.numbers(Role::Sigma, ignored)?);
    for (name, column) in [("weight", &weights), ("sigma", &sigma)] {
        if let Some(row) = column
            .as_ref()
            .and_then(|column| (0..count).find(|&row| !ignored(row) && column[row] <= 0.0))
        {
            return Err(table.error(
                row,
                format!("the {name} must be above zero unless the row is flagged; correct it"),
            ));
        }
    }

    let (time, samples) = axis(table.numbers(Role::Time, |_| false)?, count);
    let (freq, channels) = axis(table.numbers(Role::Freq, |_| false)?, count);
    let shape = [&time, &freq].map(|axis| axis.as_ref().map_or(1, Vec::len));
    if shape[0].saturating_mul(shape[1]) > SPARSEST * count {
        let problem = format!(
            "its {count} rows have {} different times and {} different frequencies",
            shape[0], shape[1]
        );
        return Err(Failure::in_file(
            path,
            format!(
                "{problem}; give every row of one sample the same time, and of one channel the \
                 same frequency"
            ),
        ));
    }
    let (mut rows, mut positions) = (vec![None; shape[0] * shape[1]], vec![None; shape[0]]);
    for row in 0..count {
        if let Some(first) = rows[samples[row] * shape[1] + channels[row]].replace(row) {
            let remedy =
                if time.is_some() { "remove one" } else { "remove one, or add a time column" };
            return Err(table.error(
                row,
                format!("this row is for the same cell as line {}; {remedy}", table.lines[first]),
            ));
        }
        if let Some(name) = table.texts(Role::Switch).map(|names| &*names[row])
            && *positions[samples[row]].get_or_insert(name) != name
        {
            return Err(table.error(
                row,
                "the switch position differs from an earlier row at the same time; correct one",
            ));
        }
    }
    let in_order = |lines: &[usize], count: usize, places: &[usize]| {
        let mut last = vec![0; count];
        lines
            .iter()
            .zip(places)
            .all(|(&line, &place)| std::mem::replace(&mut last[line], place) <= place)
    };
    let reordered =
        [!in_order(&channels, shape[1], &samples), !in_order(&samples, shape[0], &channels)];
    let arrange = |column: &Vec<f64>| {
        Array::from_fn(shape, |t, n| rows[t * shape[1] + n].map_or(f64::NAN, |row| column[row]))
    };
    Ok(Recording {
        path: path.into(),
        values: values.as_ref().map(arrange).unwrap_or_default(),
        switch: positions.into_iter().collect::<Option<Vec<_>>>().map(Switch::new),
        sigma: sigma.as_ref().map(arrange),
        weights: weights.as_ref().map(arrange),
        flags: vec![Mask::from_fn(shape, |t, n| rows[t * shape[1] + n].is_none_or(ignored))],
        time,
        freq,
        reordered,
        unused: table.unused.clone(),
        ..Recording::default()
    })
}

/// The distinct values of a column, and each row's place among them.
fn axis(column: Option<Vec<f64>>, count: usize) -> (Option<Vec<f64>>, Vec<usize>) {
    let Some(column) = column else { return (None, vec![0; count]) };
    let mut distinct = column.clone();
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    let places =
        column.iter().map(|value| distinct.partition_point(|other| other < value)).collect();
    (Some(distinct), places)
}
