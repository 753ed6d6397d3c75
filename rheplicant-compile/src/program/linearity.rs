//! Reads from a program how its output depends on some of its inputs.

use super::{Binary, Builder, Id, Op, Program};

/// How an output depends on a set of inputs, taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linearity {
    /// Not at all.
    Constant,
    /// As `A x + b`.
    Affine,
    /// As `A x + b`, for as long as no clamp on the way is reached.
    Clamped,
    /// In some other way.
    Nonlinear,
}

impl Program {
    pub fn linearity(&self, output: usize, inputs: &[usize]) -> Linearity {
        self.classify(inputs).0[self.outputs[output]]
    }

    /// The program without the clamps that act on affine functions of `inputs`.
    pub fn unclamped(&self, inputs: &[usize]) -> Self {
        let (mut b, mut ids) = (Builder::default(), Vec::<Id>::new());
        for (node, passed) in self.nodes.iter().zip(self.classify(inputs).1) {
            let args: Vec<Id> = node.args.iter().map(|&arg| ids[arg]).collect();
            ids.push(match passed {
                Some(passed) => b.expand(ids[passed], node.shape),
                None => b.push(node.op.clone(), &args, node.shape),
            });
        }
        b.finish(&self.outputs.iter().map(|&id| ids[id]).collect::<Vec<_>>())
    }

    /// The linearity of every node and, for each clamp, the node that it lets through.
    fn classify(&self, inputs: &[usize]) -> (Vec<Linearity>, Vec<Option<Id>>) {
        use Linearity::*;
        let (mut kinds, mut clamps) = (Vec::<Linearity>::new(), vec![None; self.nodes.len()]);
        for (node, clamp) in self.nodes.iter().zip(&mut clamps) {
            let arg = |position: usize| kinds[node.args[position]];
            let worst = node.args.iter().map(|&id| kinds[id]).max().unwrap_or(Constant);
            let varying = || node.args.iter().map(|&id| kinds[id] != Constant).collect::<Vec<_>>();
            kinds.push(match node.op {
                Op::Input(index) if inputs.contains(&index) => Affine,
                _ if worst == Constant || worst == Nonlinear => worst,
                Op::Binary(Binary::Mul) | Op::MatMul if arg(0).min(arg(1)) == Constant => worst,
                Op::Binary(Binary::Div) if arg(1) == Constant => worst,
                Op::Binary(Binary::Add | Binary::Sub) => worst,
                Op::Binary(_) | Op::Unary(_) | Op::MatMul | Op::Random(..) => Nonlinear,
                Op::Host(ref op) if !op.0.linear_in(&varying()) => Nonlinear,
                Op::Choose(_) if arg(0).max(arg(1)) == Constant => worst,
                Op::Choose(_) if (arg(2) == Constant) == (arg(3) == Constant) => Nonlinear,
                Op::Choose(_) => {
                    *clamp = Some(node.args[if arg(2) == Constant { 3 } else { 2 }]);
                    Clamped
                }
                _ => worst,
            });
        }
        (kinds, clamps)
    }
}
