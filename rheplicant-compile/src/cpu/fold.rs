//! Computes constants while a program is compiled, so that no thread or change of a slow input
//! repeats the work.

use super::{Machine, Plan, zeros};
use crate::array::{Array, size};
use crate::program::{Constant, Id, Node, Op, Program};
use crate::schedule::SMALL;

/// The values of nodes that depend on no input.
pub(crate) fn evaluate(nodes: &[Node], ids: &[Id]) -> Vec<Array> {
    let plan = Plan::new(&Program::needed_by(nodes.to_vec(), ids), &[]);
    let mut values: Vec<_> = ids.iter().map(|&id| zeros(size(nodes[id].shape))).collect();
    let mut outputs: Vec<_> = values.iter_mut().map(Vec::as_mut_slice).collect();
    Machine::new(plan.into(), Vec::new())
        .run(&[], &mut outputs)
        .expect("each output has its node's length");
    ids.iter()
        .zip(values)
        .map(|(&id, values)| Array::row(values).reshaped(nodes[id].shape))
        .collect()
}

/// The same function with its large sums of constants computed, if it has any.
pub(crate) fn fold_sums(program: &Program) -> Option<Program> {
    let (nodes, varies) = (&program.nodes, program.depends_on(|_| true));
    let is_large_sum = |node: &Node| {
        matches!(node.op, Op::Sum | Op::Scatter(..))
            && size(nodes[node.args[0]].shape) > SMALL.max(size(node.shape))
    };
    let sums: Vec<_> =
        (0..nodes.len()).filter(|&id| !varies[id] && is_large_sum(&nodes[id])).collect();
    if sums.is_empty() {
        return None;
    }
    let mut folded = nodes.clone();
    for (&id, array) in sums.iter().zip(evaluate(nodes, &sums)) {
        folded[id] =
            Node { shape: array.shape(), op: Op::Constant(Constant(array)), args: Vec::new() };
    }
    Some(Program::needed_by(folded, &program.outputs))
}
