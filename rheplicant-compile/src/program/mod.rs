//! A program: a graph of a few primitives over matrices of `f64`.
//!
//! Tensors of other ranks are stored with their leading axes merged into rows. Masks are 0 or 1.

mod branches;
mod builder;
mod least_squares;
mod linearity;
mod simplify;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub(crate) use branches::prune;
pub(crate) use builder::Builder;
pub use linearity::Linearity;

use crate::array::{Array, Shape};
use crate::host::Host;

/// A node's position in its program. Arguments always come before their users.
pub(crate) type Id = usize;
pub(crate) type Indices = Arc<[usize]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Abs,
    Sign,
    Floor,
    Ceil,
    Round,
    Trunc,
    Sqrt,
    Exp,
    Ln,
    Ln1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Tanh,
    Asin,
    Acos,
    Atan,
    Asinh,
    Acosh,
    Atanh,
    /// The identity, with a gradient of zero.
    Hold,
}

impl Unary {
    /// Whether the derivative is zero wherever it exists.
    pub fn is_flat(self) -> bool {
        use Unary::*;
        matches!(self, Sign | Floor | Ceil | Round | Trunc | Hold)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Atan2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compare {
    Less,
    LessEqual,
    Equal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Draw {
    Uniform,
    Normal,
}

/// An array that equals only itself, so that finding common work never reads its values.
#[derive(Clone, Debug)]
pub(crate) struct Constant(pub Array);

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0.values(), other.0.values())
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.values().as_ptr().hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Input(usize),
    Constant(Constant),
    /// A number, by its bits.
    Scalar(u64),
    Unary(Unary),
    /// Arguments broadcast, here and in `Choose`.
    Binary(Binary),
    /// Of the arguments `a, b, x, y`: `x` where `a` compares so with `b`, else `y`.
    Choose(Compare),
    Expand,
    Reshape,
    Transpose,
    /// Along an axis, as are `Gather` and `Scatter`.
    Concat(usize),
    /// `out[i] = x[indices[i]]`.
    Gather(usize, Indices),
    /// `out[indices[i]] += x[i]`, from zero.
    Scatter(usize, Indices),
    /// Over the axes whose length is 1 in the result.
    Sum,
    MatMul,
    Host(Host),
    /// The key reached by taking these children of a key in turn. A key is two 32-bit words.
    Child(Arc<[u64]>),
    /// From a key.
    Random(Draw),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Op,
    pub args: Vec<Id>,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Id>,
}

impl Program {
    /// Whether each node depends on an input that is `chosen`, by its index.
    pub fn depends_on(&self, chosen: impl Fn(usize) -> bool) -> Vec<bool> {
        self.nodes.iter().fold(Vec::new(), |mut marks, node| {
            let is_chosen = matches!(node.op, Op::Input(index) if chosen(index));
            marks.push(is_chosen || node.args.iter().any(|&arg| marks[arg]));
            marks
        })
    }

    /// The program with these outputs, less the nodes that they do not need.
    pub fn needed_by(all: Vec<Node>, outputs: &[Id]) -> Self {
        let needed = needed(&all, outputs);
        let mut ids = vec![0; all.len()];
        let mut nodes = Vec::new();
        for (id, mut node) in all.into_iter().enumerate().filter(|&(id, _)| needed[id]) {
            node.args.iter_mut().for_each(|arg| *arg = ids[*arg]);
            ids[id] = nodes.len();
            nodes.push(node);
        }
        Self { nodes, outputs: outputs.iter().map(|&id| ids[id]).collect() }
    }
}

/// Marks the nodes that `roots` need, themselves included.
pub(crate) fn needed(nodes: &[Node], roots: &[Id]) -> Vec<bool> {
    let mut needed = vec![false; nodes.len()];
    roots.iter().for_each(|&root| needed[root] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        if needed[id] {
            node.args.iter().for_each(|&arg| needed[arg] = true);
        }
    }
    needed
}
