//! Precisions with no parameter: the random walks, and a user's own.

use crate::error::require;
use crate::sparse::{Cholesky, Gaussian, Null, Pattern};
use crate::{Geometry, Result, Sparse};

/// The sd of the rise of a second-order walk from one end of a line to the other.
const TREND: f64 = 100.0;
/// The condition number of such a walk grows as the fourth power of this.
const MAX_SECOND_ORDER: usize = 2048;

#[derive(Debug)]
pub(crate) struct Fixed {
    pub matrix: Sparse,
    /// Each of its rows is 1 on one connected part, and 0 elsewhere.
    pub null: Null,
}

impl Fixed {
    pub fn proper(matrix: Sparse) -> Result<Self> {
        let [rows, columns] = matrix.shape();
        require(rows == columns, "the precision", format!("{rows} x {columns}"), "square")?;
        let differs = |&(i, j, value): &(usize, usize, f64)| {
            (value - matrix.at(j, i)).powi(2) > 1e-20 * (matrix.at(i, i) * matrix.at(j, j)).abs()
        };
        if let Some((i, j, value)) = matrix.entries().find(differs) {
            let expected = format!("equal to its mirror image, {}", matrix.at(j, i));
            require(false, &format!("the precision at [{i}, {j}]"), value, expected)?;
        }
        let (matrix, null) = (matrix.plus(&matrix.transposed()).scaled(0.5), Null::none(rows));
        let pattern = Pattern::of(&matrix)?;
        Cholesky::new(&pattern, &pattern.values(&matrix)).map(|_| Self { matrix, null })
    }

    pub fn walk(geometry: &Geometry, order: usize) -> Result<Self> {
        let (size, stiffness) = (geometry.size(), geometry.stiffness());
        let (alone, parts): (Vec<_>, Vec<_>) =
            parts(&stiffness).into_iter().partition(|part| part.len() == 1);
        let line = geometry.along_line().filter(|_| order == 2);
        if order == 2 && geometry.dimension() == 1 {
            for count in parts.iter().map(Vec::len) {
                let expected = format!("from 3 to {MAX_SECOND_ORDER} for a second-order walk");
                let valid = (3..=MAX_SECOND_ORDER).contains(&count);
                require(valid, "the number of cells", count, expected)?;
            }
        }
        // A line has no curvature at its ends, and so leaves a trend free.
        let is_end = |i: usize| line.is_some() && (i == 0 || i == size - 1);
        let weights = geometry.weights().iter().enumerate();
        let weights = weights.map(|(i, weight)| if is_end(i) { 0.0 } else { weight.recip() });
        let raw = if order == 1 { stiffness } else { stiffness.gram(weights) };
        let typical = (0..size).map(|i| raw.at(i, i)).sum::<f64>() / size as f64;
        let lone = Sparse::collect([size; 2], alone.iter().map(|part| (part[0], part[0], 1.0)));
        let raw = raw.scaled(typical.recip()).plus(&lone);

        let sums = parts.iter().enumerate();
        let sums = sums.flat_map(|(row, part)| part.iter().map(move |&i| (row, i, 1.0)));
        let rows = Sparse::collect([parts.len(), size], sums);
        let growth = if geometry.dimension() == 1 { 2 * order as i32 - 1 } else { 1 };
        let pin = |part: &Vec<usize>| (part[0], (part.len() as f64).powi(-growth));
        let mut free = Null { rows: rows.clone(), pins: parts.iter().map(pin).collect() };
        if let Some(along) = &line {
            let trend = along.iter().enumerate().map(|(i, at)| (0, i, at / along[size - 1] - 0.5));
            free.rows = Sparse::join([&rows, &Sparse::collect([1, size], trend)], [true, false]);
            free.pins.push((size - 1, free.pins[0].1));
        }
        let pattern = Pattern::of(&raw)?;
        let covariance = Gaussian::new(&pattern, pattern.values(&raw), &free)?.covariance();
        let mut scales = vec![1.0; size];
        for part in &parts {
            let logs: f64 = part.iter().map(|&i| covariance[pattern.position(i, i)].ln()).sum();
            part.iter().for_each(|&i| scales[i] = (logs / part.len() as f64).exp());
        }
        let (last, weak) = (size - 1, TREND.powi(-2));
        let rise =
            line.map(|_| [(0, 0, weak), (0, last, -weak), (last, 0, -weak), (last, last, weak)]);
        let entries = raw.entries().map(|(i, j, value)| (i, j, value * scales[i]));
        let matrix = Sparse::collect([size; 2], entries.chain(rise.into_iter().flatten()));
        let pins = parts.iter().map(|part| (part[part.len() / 2], 1.0)).collect();
        Ok(Self { matrix, null: Null { rows, pins } })
    }
}

/// The sets of cells that the entries of `matrix` connect.
fn parts(matrix: &Sparse) -> Vec<Vec<usize>> {
    let (mut parts, mut seen) = (Vec::new(), vec![false; matrix.shape()[0]]);
    for first in 0..seen.len() {
        let (mut part, mut waiting) = (Vec::new(), vec![first]);
        while let Some(cell) = waiting.pop() {
            if !std::mem::replace(&mut seen[cell], true) {
                part.push(cell);
                waiting.extend(matrix.row(cell).map(|(other, _)| other));
            }
        }
        part.sort_unstable();
        parts.extend((!part.is_empty()).then_some(part));
    }
    parts
}
