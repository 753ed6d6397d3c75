//! Reduces a sum of squared residuals to sufficient statistics.
//!
//! Suppose that each row of `r` is `slope * table[k] + offset`, where only the small table varies.
//! Then over the rows that read entry `k`,
//!
//! ```text
//! sum r^2 = S (table[k] - best)^2 + floor,    S = sum slope^2,    best = -sum(slope offset) / S,
//! ```
//!
//! with `floor` the sum at `best`. All three are constants, so the cost of an evaluation no longer
//! grows with the number of rows. Both terms are positive, so nothing cancels.

use super::{Binary, Builder, Compare, Id, Indices, Op};

/// Longer chains of constant operations are left alone.
const MAX_DEPTH: usize = 32;

struct Line {
    table: Id,
    /// The table's row for each row of the residual.
    rows: Indices,
    slope: Id,
    offset: Id,
}

impl Builder {
    /// The sum over rows of `x`, if `x` is the square of such a residual.
    pub(super) fn sum_of_squares(&mut self, x: Id) -> Option<Id> {
        let (node, shape) = (&self.nodes[x], self.shape(x));
        let residual = node
            .args
            .first()
            .copied()
            .filter(|&r| node.op == Op::Binary(Binary::Mul) && node.args[1] == r)?;
        let Line { table, rows, slope, offset } = self.line(residual, shape[0], MAX_DEPTH)?;
        let (entries, zero) = (self.shape(table)[0], self.scalar(0.0));
        let [weight, moment] = [slope, offset].map(|factor| {
            let product = self.mul(slope, factor);
            let product = self.expand(product, shape);
            self.scatter(product, 0, rows.clone(), entries)
        });
        // An entry that every row leaves out, as flags do, must not count even if it is NaN.
        let unless_unused =
            |b: &mut Self, value| b.choose(Compare::Equal, [weight, zero, zero, value]);
        let ratio = self.binary(Binary::Div, moment, weight);
        let minus_best = unless_unused(self, ratio);

        let spread = self.gather(minus_best, 0, rows);
        let fitted = self.mul(spread, slope);
        let left = self.binary(Binary::Sub, offset, fitted);
        let squares = self.mul(left, left);
        let floor = self.sum(squares, [1, shape[1]]);

        let gap = self.binary(Binary::Add, table, minus_best);
        let gap = unless_unused(self, gap);
        let squares = self.mul(gap, gap);
        let excess = self.mul(squares, weight);
        let excess = self.sum(excess, [1, shape[1]]);
        Some(self.binary(Binary::Add, excess, floor))
    }

    fn line(&mut self, id: Id, height: usize, depth: usize) -> Option<Line> {
        let node = self.nodes[self.unexpanded(id)].clone();
        let (one, zero) = (self.scalar(1.0), self.scalar(0.0));
        let mut varying = (0..node.args.len()).filter(|&position| self.varies[node.args[position]]);
        let only = varying.next().filter(|_| varying.next().is_none());
        match &node.op {
            _ if !self.varies[id] || depth == 0 => None,
            _ if node.shape[0] == 1 => Some(Line {
                table: self.unexpanded(id),
                rows: vec![0; height].into(),
                slope: one,
                offset: zero,
            }),
            Op::Gather(0, rows) if 2 * self.shape(node.args[0])[0] <= height => {
                Some(Line { table: node.args[0], rows: rows.clone(), slope: one, offset: zero })
            }
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) | Op::Choose(_) => {
                let is_choice = matches!(node.op, Op::Choose(_));
                let position = only.filter(|&position| !is_choice || position >= 2)?;
                let inner = self.line(node.args[position], height, depth - 1)?;
                let mut apply = |value: Id, constant: Option<Id>| {
                    let mut args = node.args.clone();
                    args[position] = value;
                    // The other operand, or the other branch.
                    args[position ^ 1] = constant.unwrap_or(args[position ^ 1]);
                    self.push(node.op.clone(), &args, node.shape)
                };
                let slope =
                    apply(inner.slope, (node.op != Op::Binary(Binary::Mul)).then_some(zero));
                Some(Line { slope, offset: apply(inner.offset, None), ..inner })
            }
            _ => None,
        }
    }
}
