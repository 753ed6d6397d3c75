//! Computes large sums of constants once, so that no thread or change of a slow input repeats them.

use super::{Machine, Plan};
use crate::array::{Array, size};
use crate::program::{Constant, Node, Op, Program};
use crate::schedule::SMALL;

/// The same function with those sums as constants, if it has any.
pub(crate) fn fold_sums(program: &Program) -> Option<Program> {
    let nodes = &program.nodes;
    let (mut varies, mut sums) = (Vec::<bool>::new(), Vec::new());
    for (id, node) in nodes.iter().enumerate() {
        varies.push(matches!(node.op, Op::Input(_)) || node.args.iter().any(|&arg| varies[arg]));
        if !varies[id] && matches!(node.op, Op::Sum | Op::Scatter(..)) {
            let summed = size(nodes[node.args[0]].shape);
            sums.extend((summed > SMALL.max(size(node.shape))).then_some(id));
        }
    }
    sums.first()?;
    let plan = Plan::new(&Program::needed_by(nodes.clone(), &sums), &[]);
    let mut values: Vec<_> = sums.iter().map(|&id| vec![0.0; size(nodes[id].shape)]).collect();
    let mut outputs: Vec<_> = values.iter_mut().map(Vec::as_mut_slice).collect();
    Machine::new(plan.into(), Vec::new()).run(&[], &mut outputs)?;
    let mut nodes = nodes.clone();
    for (id, values) in sums.into_iter().zip(values) {
        let shape = nodes[id].shape;
        let op = Op::Constant(Constant(Array::new(shape, values).ok()?));
        nodes[id] = Node { op, args: Vec::new(), shape };
    }
    Some(Program::needed_by(nodes, &program.outputs))
}
