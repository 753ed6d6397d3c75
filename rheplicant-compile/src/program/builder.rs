//! Builds a program node by node, sharing work that is asked for twice.

use std::collections::HashMap;

use super::{Constant, Id, Node, Op, Program};
use crate::array::{Array, Shape, size};

/// A program under construction. The methods in `simplify` rewrite each node as it is added.
#[derive(Default)]
pub(crate) struct Builder {
    pub nodes: Vec<Node>,
    /// Whether each node depends on an input.
    pub varies: Vec<bool>,
    pub known: HashMap<Node, Id>,
}

impl Builder {
    /// Continues `program`, whose ids stay valid.
    pub fn resume(program: &Program) -> Self {
        let mut builder = Self::default();
        program
            .nodes
            .iter()
            .for_each(|node| _ = builder.raw(node.op.clone(), &node.args, node.shape));
        builder
    }

    /// Adds a node exactly as given.
    pub fn raw(&mut self, op: Op, args: &[Id], shape: Shape) -> Id {
        *self.known.entry(Node { op, args: args.to_vec(), shape }).or_insert_with_key(|node| {
            self.varies
                .push(matches!(node.op, Op::Input(_)) || args.iter().any(|&arg| self.varies[arg]));
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    pub fn input(&mut self, index: usize, shape: Shape) -> Id {
        self.raw(Op::Input(index), &[], shape)
    }

    pub fn scalar(&mut self, value: f64) -> Id {
        self.raw(Op::Scalar(value.to_bits()), &[], [1, 1])
    }

    pub fn full(&mut self, value: f64, shape: Shape) -> Id {
        let scalar = self.scalar(value);
        self.expand(scalar, shape)
    }

    pub fn constant(&mut self, array: &Array) -> Id {
        let first = array.values()[0];
        if array.values().iter().all(|value| value.to_bits() == first.to_bits()) {
            return self.full(first, array.shape());
        }
        self.raw(Op::Constant(Constant(array.clone())), &[], array.shape())
    }

    pub fn shape(&self, id: Id) -> Shape {
        self.nodes[id].shape
    }

    pub fn len(&self, id: Id) -> usize {
        size(self.shape(id))
    }

    /// The value that a node holds everywhere, if it is known now.
    pub fn uniform(&self, id: Id) -> Option<f64> {
        match self.nodes[self.unexpanded(id)].op {
            Op::Scalar(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn unexpanded(&self, id: Id) -> Id {
        let node = &self.nodes[id];
        if node.op == Op::Expand { node.args[0] } else { id }
    }

    /// Copies `program` in, with `inputs` in place of its own, and returns its outputs.
    pub fn inline(&mut self, program: &Program, inputs: &[Id]) -> Vec<Id> {
        let mut ids: Vec<Id> = Vec::with_capacity(program.nodes.len());
        for node in &program.nodes {
            let args: Vec<Id> = node.args.iter().map(|&arg| ids[arg]).collect();
            ids.push(match node.op {
                Op::Input(index) => inputs[index],
                _ => self.push(node.op.clone(), &args, node.shape),
            });
        }
        program.outputs.iter().map(|&id| ids[id]).collect()
    }

    /// The program with these outputs, less the work they do not need.
    pub fn finish(self, outputs: &[Id]) -> Program {
        Program::needed_by(self.nodes, outputs)
    }
}
