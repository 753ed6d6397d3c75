//! Drops a choice inside a branch that has made the same test already.
//!
//! The gradient through a clamp is zero wherever the clamp acts, so a program that returns the
//! gradient without the value need not clamp at all.
//!
//! This keeps values but not derivatives: such an inner choice is how a masked NaN is kept out of a
//! gradient. So it is only for a program that is about to run.

use std::collections::{HashMap, HashSet};

use super::{Builder, Compare, Id, Node, Op, Program};
use crate::array::size;

/// How far into a branch to look.
const MAX_DEPTH: usize = 12;

type Test = (Compare, Id, Id);

fn test(node: &Node) -> Option<Test> {
    let Op::Choose(compare) = node.op else { return None };
    Some((compare, node.args[0], node.args[1]))
}

/// The same function without such choices, if that is less work.
pub(crate) fn prune(program: &Program) -> Option<Program> {
    let mut seen = HashSet::new();
    if program.nodes.iter().filter_map(test).all(|test| seen.insert(test)) {
        return None;
    }
    let (mut b, mut ids) = (Builder::default(), Vec::new());
    for node in &program.nodes {
        let mut node =
            Node { args: node.args.iter().map(|&arg| ids[arg]).collect(), ..node.clone() };
        if let Some(test) = test(&node) {
            for branch in [2, 3] {
                let mut given = Given { b: &mut b, test, branch, done: HashMap::new() };
                node.args[branch] = given.rewrite(node.args[branch], MAX_DEPTH);
            }
        }
        ids.push(b.push(node.op, &node.args, node.shape));
    }
    let pruned = b.finish(&program.outputs.iter().map(|&id| ids[id]).collect::<Vec<_>>());
    let work = |program: &Program| program.nodes.iter().map(|n| size(n.shape)).sum::<usize>();
    (work(&pruned) < work(program)).then_some(pruned)
}

/// Rewrites nodes for the elements at which `test` picks the argument `branch`.
struct Given<'a> {
    b: &'a mut Builder,
    test: Test,
    branch: usize,
    done: HashMap<Id, Id>,
}

impl Given<'_> {
    fn rewrite(&mut self, x: Id, depth: usize) -> Id {
        if let Some(&known) = self.done.get(&x) {
            return known;
        }
        let node = self.b.nodes[x].clone();
        // The operands of other tests stay, so that those tests can be recognised in their turn.
        let first = match node.op {
            _ if depth == 0 => return x,
            Op::Choose(_) => 2,
            Op::Unary(_) | Op::Binary(_) => 0,
            _ => return x,
        };
        let result = if test(&node) == Some(self.test) {
            let taken = self.rewrite(node.args[self.branch], depth - 1);
            self.b.expand(taken, node.shape)
        } else {
            let mut args = node.args.clone();
            args[first..].iter_mut().for_each(|arg| *arg = self.rewrite(*arg, depth - 1));
            if args == node.args { x } else { self.b.push(node.op, &args, node.shape) }
        };
        self.done.insert(x, result);
        result
    }
}
