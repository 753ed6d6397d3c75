//! Takes rows as early as it can, so that a minibatch costs only its share of the work.

use std::collections::HashMap;

use crate::program::{Builder, Id, Indices, Op};

/// The nodes that have been cut down already, with the rows that were kept.
type Cut = HashMap<(Id, Indices), Id>;

impl Builder {
    /// The rows `indices` of `x`, computed from the same rows of its arguments wherever rows do not mix.
    pub(super) fn only_rows(&mut self, x: Id, indices: &Indices) -> Id {
        self.cut(x, indices, &mut Cut::new())
    }

    fn cut(&mut self, x: Id, indices: &Indices, done: &mut Cut) -> Id {
        if let Some(&known) = done.get(&(x, indices.clone())) {
            return known;
        }
        let node = self.nodes[x].clone();
        let ([height, width], mut args) = (node.shape, node.args);
        let shape = [indices.len(), width];
        let result = match node.op {
            _ if height == 1 => self.gather(x, 0, indices.clone()),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Choose(_)
            | Op::Expand
            | Op::Sum
            | Op::Concat(1)
            | Op::Gather(1, _)
            | Op::Scatter(1, _) => {
                for arg in &mut args {
                    if self.shape(*arg)[0] == height {
                        *arg = self.cut(*arg, indices, done);
                    }
                }
                self.push(node.op, &args, shape)
            }
            Op::MatMul => {
                let left = self.cut(args[0], indices, done);
                self.matmul(left, args[1])
            }
            Op::Reshape if let Some(lines) = whole_rows(indices, width, self.shape(args[0])[1]) => {
                let source = self.cut(args[0], &lines, done);
                self.reshape(source, shape)
            }
            _ => self.gather(x, 0, indices.clone()),
        };
        done.insert((x, indices.clone()), result);
        result
    }
}

/// The rows of width `other` that hold the same elements as these of `width`, if any do.
fn whole_rows(indices: &[usize], width: usize, other: usize) -> Option<Indices> {
    if width.is_multiple_of(other) {
        let each = width / other;
        return Some(indices.iter().flat_map(|row| row * each..(row + 1) * each).collect());
    }
    let each = other.is_multiple_of(width).then_some(other / width)?;
    let whole = |run: &[usize]| {
        let line = run[0] / each;
        run.iter().copied().eq(line * each..(line + 1) * each).then_some(line)
    };
    indices.chunks(each).map(whole).collect()
}
