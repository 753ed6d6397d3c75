//! Derivatives of a program, by replaying it under Burn's autodiff and recording the backward pass.

use std::collections::HashMap;
use std::sync::Arc;

use burn::tensor::{BoolStore, FloatDType, IndexingUpdateOp, Tensor, TensorData};
use burn_autodiff::Autodiff;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_backend::AutodiffBackend;
use burn_backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_backend::tensor::{BoolTensor, FloatTensor, IntTensor};
use burn_capture::{CaptureBackend, CaptureDevice, TensorId};

use crate::Error;
use crate::array::Shape;
use crate::host::Rule;
use crate::program::{Binary, Builder, Id, Node, Op, Program, Unary, needed};
use crate::trace::{self, Lowering};

type B = Autodiff<CaptureBackend>;

/// Which derivative to take of a function's first output, `y`, by the chosen inputs, `x`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Derivative {
    /// Outputs `y`, a single number, and then its gradient by each `x`.
    Gradient,
    /// Takes one more input, shaped as `y`, and outputs the transposed Jacobian times it.
    Pullback,
    /// Takes one more input shaped as each `x`, and outputs the Jacobian times them.
    Pushforward,
}

impl Program {
    /// `shapes` are those of all inputs, and `by` picks among them.
    pub(crate) fn derive(
        &self,
        kind: Derivative,
        shapes: &[Shape],
        by: &[usize],
    ) -> Result<Program, Error> {
        let mut b = Builder::resume(self);
        let y = self.outputs[0];
        let xs: Vec<Id> = by.iter().map(|&index| b.input(index, shapes[index])).collect();
        let outputs = match kind {
            Derivative::Gradient => [vec![y], backward(&mut b, y, &xs)?].concat(),
            Derivative::Pullback => pullback(&mut b, y, shapes.len(), &xs)?.1,
            Derivative::Pushforward => {
                // Burn has reverse mode only. The pullback is linear in its cotangent, so
                // differentiating it by that cotangent gives the Jacobian itself.
                let (cotangent, pulled) = pullback(&mut b, y, usize::MAX, &xs)?;
                let mut total = b.scalar(0.0);
                for (index, pulled) in (shapes.len()..).zip(pulled) {
                    let tangent = b.input(index, b.shape(pulled));
                    let term = dot(&mut b, pulled, tangent);
                    total = b.binary(Binary::Add, total, term);
                }
                backward(&mut b, total, &[cotangent])?
            }
        };
        Ok(b.finish(&outputs))
    }
}

fn dot(b: &mut Builder, x: Id, y: Id) -> Id {
    let product = b.mul(x, y);
    b.sum(product, [1, 1])
}

/// Adds the input `index` as a cotangent of `y`; returns it, and the cotangents of `xs`.
fn pullback(b: &mut Builder, y: Id, index: usize, xs: &[Id]) -> Result<(Id, Vec<Id>), Error> {
    let cotangent = b.input(index, b.shape(y));
    let total = dot(b, y, cotangent);
    Ok((cotangent, backward(b, total, xs)?))
}

/// Adds the gradient of the number `y` by each of `xs`.
fn backward(b: &mut Builder, y: Id, xs: &[Id]) -> Result<Vec<Id>, Error> {
    let ((known, gradients), record) = trace::record(|device| {
        let mut replay = Replay { b, device, active: HashMap::new(), known: HashMap::new() };
        let gradients = replay.gradients(y, xs);
        (replay.known, gradients)
    })?;
    let found: Vec<TensorId> = gradients.iter().flatten().copied().collect();
    let mut found = Lowering::run(b, known, &record, &found)?.into_iter();
    let gradient = |(&x, id): (&Id, Option<_>)| {
        id.and_then(|_| found.next()).unwrap_or_else(|| b.full(0.0, b.shape(x)))
    };
    Ok(xs.iter().zip(gradients).map(gradient).collect())
}

/// Replays only the nodes that carry a gradient. Any other stands in as an empty tensor.
struct Replay<'a> {
    b: &'a mut Builder,
    device: CaptureDevice,
    active: HashMap<Id, FloatTensor<B>>,
    /// The node behind each replayed tensor, so that lowering adds only the backward pass.
    known: HashMap<TensorId, Id>,
}

impl Replay<'_> {
    fn gradients(&mut self, y: Id, xs: &[Id]) -> Vec<Option<TensorId>> {
        for &x in xs {
            let leaf = B::float_set_require_grad(self.tensor(x), true);
            self.active.insert(x, leaf);
        }
        for (id, _) in needed(&self.b.nodes, &[y]).into_iter().enumerate().filter(|&(_, is)| is) {
            let node = self.b.nodes[id].clone();
            let carriers = match node.op {
                Op::Child(_) | Op::Random(_) => &[][..],
                Op::Unary(op) if op.is_flat() => &[],
                Op::Choose(_) => &node.args[2..],
                _ => &node.args,
            };
            if carriers.iter().any(|arg| self.active.contains_key(arg)) {
                let tensor = self.apply(&node);
                self.known.insert(B::inner(tensor.clone()).id(), id);
                self.active.insert(id, tensor);
            }
        }
        let all = self.active.get(&y).map(|y| B::backward(y.clone()));
        xs.iter().map(|x| Some(B::grad(&self.active[x], all.as_ref()?)?.id())).collect()
    }

    fn tensor(&mut self, id: Id) -> FloatTensor<B> {
        self.active.get(&id).cloned().unwrap_or_else(|| {
            let empty =
                CaptureBackend::float_empty(self.b.shape(id).into(), &self.device, FloatDType::F64);
            self.known.insert(empty.id(), id);
            B::from_inner(empty)
        })
    }

    fn mask(&mut self, id: Id) -> BoolTensor<B> {
        let empty =
            CaptureBackend::bool_empty(self.b.shape(id).into(), &self.device, BoolStore::U8);
        self.known.insert(empty.id(), id);
        empty
    }

    fn indices(&self, indices: &[usize]) -> IntTensor<B> {
        let values: Vec<i64> = indices.iter().map(|&index| index as i64).collect();
        B::int_from_data(TensorData::new(values, [indices.len()]), &self.device)
    }

    fn apply(&mut self, node: &Node) -> FloatTensor<B> {
        let shape = burn::tensor::Shape::from(node.shape);
        let args: Vec<_> = node.args.iter().map(|&id| self.tensor(id)).collect();
        let arg = |position: usize| args[position].clone();
        match &node.op {
            Op::Unary(op) => unary(*op)(arg(0)),
            Op::Binary(op) => binary(*op)(arg(0), arg(1)),
            Op::Choose(compare) => {
                let mask = self.b.compare(*compare, node.args[0], node.args[1]);
                let mask = self.b.expand(mask, node.shape);
                let [yes, no] = [2, 3].map(|i| B::float_expand(arg(i), shape.clone()));
                B::float_mask_where(no, self.mask(mask), yes)
            }
            Op::Expand => B::float_expand(arg(0), shape),
            Op::Reshape => B::float_reshape(arg(0), shape),
            Op::Transpose => B::float_swap_dims(arg(0), 0, 1),
            Op::Concat(axis) => B::float_cat(args, *axis),
            Op::Gather(axis, indices) => B::float_select(arg(0), *axis, self.indices(indices)),
            Op::Scatter(axis, indices) => {
                let zeros = B::float_zeros(shape, &self.device, FloatDType::F64);
                B::float_select_assign(
                    zeros,
                    *axis,
                    self.indices(indices),
                    arg(0),
                    IndexingUpdateOp::Add,
                )
            }
            Op::Sum => (0..2).filter(|&axis| node.shape[axis] == 1).fold(arg(0), B::float_sum_dim),
            Op::MatMul => B::float_matmul(arg(0), arg(1)),
            Op::Host(op) => {
                let plain = |x| Tensor::from_primitive::<CaptureBackend>(x);
                let output = CaptureBackend::float_empty(shape, &self.device, FloatDType::F64);
                let inputs = args.iter().map(|x| plain(B::inner(x.clone()))).collect();
                let rule = Rule { op: op.clone(), inputs, output: plain(output.clone()) };
                Arc::new(rule)
                    .join::<CaptureBackend, NoCheckpointing>(output, args.into_iter().enumerate())
            }
            Op::Input(_) | Op::Constant(_) | Op::Scalar(_) | Op::Child(_) | Op::Random(_) => {
                unreachable!("no argument carries a gradient to a leaf")
            }
        }
    }
}

fn unary(op: Unary) -> fn(FloatTensor<B>) -> FloatTensor<B> {
    match op {
        Unary::Abs => B::float_abs,
        Unary::Sqrt => B::float_sqrt,
        Unary::Exp => B::float_exp,
        Unary::Ln => B::float_log,
        Unary::Ln1p => B::float_log1p,
        Unary::Erf => B::float_erf,
        Unary::Sin => B::float_sin,
        Unary::Cos => B::float_cos,
        Unary::Tan => B::float_tan,
        Unary::Sinh => B::float_sinh,
        Unary::Cosh => B::float_cosh,
        Unary::Tanh => B::float_tanh,
        Unary::Asin => B::float_asin,
        Unary::Acos => B::float_acos,
        Unary::Atan => B::float_atan,
        Unary::Asinh => B::float_asinh,
        Unary::Acosh => B::float_acosh,
        Unary::Atanh => B::float_atanh,
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc | Unary::Hold => {
            unreachable!("a flat function carries no gradient")
        }
    }
}

fn binary(op: Binary) -> fn(FloatTensor<B>, FloatTensor<B>) -> FloatTensor<B> {
    match op {
        Binary::Add => B::float_add,
        Binary::Sub => B::float_sub,
        Binary::Mul => B::float_mul,
        Binary::Div => B::float_div,
        Binary::Pow => B::float_powf,
        Binary::Atan2 => B::float_atan2,
    }
}
