//! The square-root information filter. Unlike a filter of covariances, it can carry the globals
//! along with no prior on them.

use rheplicant_infer::Root;

use super::Law;
use crate::dot;
use crate::form::{append_prior, log_integral, log_normaliser};

/// A likelihood of one night's departures from their levels, and then of other unknowns.
#[derive(Clone)]
pub(crate) struct Filter<'a> {
    law: &'a Law,
    pub root: Root,
    pub constant: f64,
}

impl<'a> Filter<'a> {
    /// No information. The `others` count the column of the targets.
    pub fn null(law: &'a Law, others: usize) -> Self {
        Self { law, root: Root::zero(law.width + others), constant: 0.0 }
    }

    /// The prior of the first night.
    pub fn first(law: &'a Law, others: usize) -> Self {
        let mut root = Root::zero(law.width + others);
        let target = root.dim() - 1;
        let constant = append_prior(&mut root, 0, target, law.first_departure(), law.first_sd());
        Self { law, root, constant }
    }

    /// Takes in rows that are over the nuisances themselves, and then the others.
    pub fn observe<R: AsRef<[f64]>>(&mut self, rows: &[R]) {
        let (target, level) = (self.root.dim() - 1, self.law.level());
        self.root.absorb(rows.len(), |i, j| {
            let row = rows[i].as_ref();
            if j == target { row[j] - dot(row, level) } else { row[j] }
        });
    }

    /// Moves to the next night, `gap` later, or if `backwards` to the one before.
    pub fn step(&mut self, gap: f64, backwards: bool) {
        let (width, dim) = (self.law.width, self.root.dim());
        if width == 0 {
            return;
        }
        let (mut matrix, mut sd) = (vec![0.0; width * width], vec![0.0; width]);
        self.law.step(gap, &mut matrix, |i, value| sd[i] = value);
        // The new night's columns, and as many empty rows, go after the old night's.
        let zeros = vec![0.0; width];
        let widen = |row: &Vec<f64>| [&row[..width], &zeros, &row[width..]].concat();
        let mut rows: Vec<_> = self.root.rows().iter().map(widen).collect();
        rows.splice(width..width, vec![vec![0.0; dim + width]; width]);
        // Only values that are not finite make this fail, and they stay so.
        let Some(mut both) = Root::from_rows(rows) else { return self.constant = f64::NAN };
        let [earlier, later] = if backwards { [width, 0] } else { [0, width] };
        both.absorb(width, |i, j| match j {
            _ if j == later + i => sd[i].recip(),
            _ if (earlier..earlier + width).contains(&j) => {
                -matrix[i * width + j - earlier] / sd[i]
            }
            _ => 0.0,
        });
        self.constant += log_normaliser(&sd) + log_integral(&both, width);
        self.root = both.block(width..dim + width);
    }
}
