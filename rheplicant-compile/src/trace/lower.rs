//! Translates Burn's recorded operations into primitives.

use std::collections::HashMap;

use burn::tensor::{DType, IndexingUpdateOp, Slice};
use burn_ir::{
    ActivationOperationIr, BaseOperationIr, BinaryOpIr, BoolOperationIr, FloatOperationIr,
    IntOperationIr, ModuleOperationIr, NumericOperationIr, OperationIr, ScalarIr, ScalarOpIr,
    TensorId, TensorIr,
};

use super::axes::{matrix_shape, offsets, strides};
use super::{Event, Record};
use crate::program::{Binary, Builder, Compare, Id, Op, Unary};
use crate::{Array, Error};

/// A node, or the reason there is none. The reason matters only if an output needs the node.
type Lowered<T = Id> = Result<T, Error>;

pub(crate) struct Lowering<'a> {
    b: &'a mut Builder,
    record: &'a Record,
    values: HashMap<TensorId, Lowered>,
    stages: Vec<&'a str>,
}

impl<'a> Lowering<'a> {
    /// Lowers a record in which the tensors of `known` stand for nodes that exist already.
    pub fn run(
        builder: &'a mut Builder,
        known: HashMap<TensorId, Id>,
        record: &'a Record,
        outputs: &[TensorId],
    ) -> Lowered<Vec<Id>> {
        let values = known.iter().map(|(&tensor, &id)| (tensor, Ok(id))).collect();
        let mut lowering = Self { b: builder, record, values, stages: Vec::new() };
        for operation in &record.graph.graph.operations {
            if let OperationIr::Custom(mark) = operation
                && let ("rheplicant", &[ScalarIr::UInt(event)]) = (&*mark.id, &mark.scalars[..])
            {
                lowering.event(&record.events[event as usize])?;
                continue;
            }
            for out in operation.outputs().filter(|out| !known.contains_key(&out.id)) {
                let value = lowering.operation(operation, out);
                lowering.values.insert(out.id, value);
            }
        }
        lowering.all(outputs)
    }

    fn refusal(&self, deed: &str) -> Error {
        let culprit = self.stages.last().map_or("the model".into(), |name| format!("`{name}`"));
        Error::Untraceable(format!("{culprit} {deed}"))
    }

    fn unknown(&self, operation: &impl std::fmt::Debug) -> Lowered {
        let text = format!("{operation:?}");
        let name = text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        Err(self.refusal(&format!("uses the tensor operation {name}, which the compiler lacks")))
    }

    fn event(&mut self, event: &'a Event) -> Lowered<()> {
        let (out, value) = match event {
            Event::Enter(name) => {
                self.stages.push(name);
                return Ok(());
            }
            Event::Leave => {
                self.stages.pop();
                return Ok(());
            }
            Event::Refusal(deed) => return Err(self.refusal(deed)),
            Event::Call { outs, inputs, program } => {
                let results = self.all(inputs).map(|inputs| self.b.inline(program, &inputs))?;
                self.values.extend(outs.iter().copied().zip(results.into_iter().map(Ok)));
                return Ok(());
            }
            Event::Constant { out, array } => (out, self.constant(array)),
            Event::Hold { out, input } => {
                (out, self.value(*input).map(|x| self.b.unary(Unary::Hold, x)))
            }
            Event::Rows { out, input, indices } => {
                (out, self.value(*input).map(|x| self.b.only_rows(x, indices)))
            }
            Event::Host { out, inputs, op, shape } => {
                (out, self.all(inputs).map(|args| self.b.host(op.clone(), &args, *shape)))
            }
            Event::Random { out, key, path, draw, shape } => {
                let key = self
                    .value(*key)
                    .map(|key| self.b.raw(Op::Child(path[..].into()), &[key], [1, 2]));
                (out, key.map(|key| self.b.raw(Op::Random(*draw), &[key], *shape)))
            }
        };
        self.values.insert(*out, value);
        Ok(())
    }

    fn constant(&mut self, array: &Array) -> Lowered {
        match array.values() {
            [] => Err(self.refusal("uses an empty tensor")),
            _ => Ok(self.b.constant(array)),
        }
    }

    fn value(&self, tensor: TensorId) -> Lowered {
        let missing = || Err(self.refusal("uses a tensor from another device"));
        self.values.get(&tensor).cloned().unwrap_or_else(missing)
    }

    fn all(&self, tensors: &[TensorId]) -> Lowered<Vec<Id>> {
        tensors.iter().map(|&tensor| self.value(tensor)).collect()
    }

    fn operation(&mut self, operation: &OperationIr, out: &TensorIr) -> Lowered {
        if out.dtype.is_float() && out.dtype != DType::F64 {
            return Err(self.refusal("computes in a precision other than float64"));
        }
        if out.shape.num_elements() == 0 {
            return Err(self.refusal("uses an empty tensor"));
        }
        match operation {
            OperationIr::Init(_) => {
                let data = self.record.graph.values.get(&out.id);
                let values = data.map(|data| data.iter::<f64>().collect()).unwrap_or_default();
                self.constant(&Array::new(matrix_shape(&out.shape), values)?)
            }
            OperationIr::BaseFloat(op) | OperationIr::BaseInt(op) | OperationIr::BaseBool(op) => {
                self.base(op, out)
            }
            OperationIr::NumericFloat(_, op) => self.numeric(op, out),
            OperationIr::NumericInt(_, op @ NumericOperationIr::Full(_)) => self.numeric(op, out),
            OperationIr::Float(_, op) => self.float(op),
            OperationIr::Bool(op) => self.logic(op),
            OperationIr::Int(IntOperationIr::IntoFloat(op)) => self.value(op.input.id),
            OperationIr::Activation(op) => self.activation(op),
            OperationIr::Module(ModuleOperationIr::Linear(op)) => {
                let product = self.b.matmul(self.value(op.x.id)?, self.value(op.weight.id)?);
                let Some(bias) = &op.bias else { return Ok(product) };
                Ok(self.b.binary(Binary::Add, product, self.value(bias.id)?))
            }
            OperationIr::Module(op) => self.unknown(op),
            OperationIr::NumericInt(..) => Err(self.refusal("does arithmetic on integer tensors")),
            other => self.unknown(other),
        }
    }

    fn base(&mut self, operation: &BaseOperationIr, out: &TensorIr) -> Lowered {
        use BaseOperationIr::*;
        let shape = matrix_shape(&out.shape);
        Ok(match operation {
            Empty(_) | Zeros(_) => self.b.full(0.0, shape),
            Ones(_) => self.b.full(1.0, shape),
            Cast(op) => self.value(op.input.id)?,
            Reshape(op) => self.b.reshape(self.value(op.input.id)?, shape),
            Expand(op) => self.operand(&op.input, out)?,
            SwapDims(op) => {
                let mut order: Vec<_> = (0..out.shape.len()).collect();
                order.swap(op.dim1, op.dim2);
                self.b.permute(self.value(op.input.id)?, &op.input.shape, &order)
            }
            Permute(op) => self.b.permute(self.value(op.input.id)?, &op.input.shape, &op.axes),
            Flip(op) => op.axes.iter().fold(self.value(op.input.id)?, |x, &dim| {
                self.b.take(x, &out.shape, dim, &(0..out.shape[dim]).rev().collect::<Vec<_>>())
            }),
            RepeatDim(op) => {
                let indices: Vec<_> =
                    (0..out.shape[op.dim]).map(|i| i % op.tensor.shape[op.dim]).collect();
                self.b.take(self.value(op.tensor.id)?, &op.tensor.shape, op.dim, &indices)
            }
            Cat(op) => {
                let parts: Vec<_> = op.tensors.iter().map(|part| part.id).collect();
                self.b.join(&self.all(&parts)?, &out.shape, op.dim)
            }
            Slice(op) => {
                let (mut x, mut dims) = (self.value(op.tensor.id)?, op.tensor.shape.to_vec());
                for (dim, range) in op.ranges.iter().enumerate() {
                    x = self.b.take(x, &dims, dim, &positions(range, dims[dim]));
                    dims[dim] = out.shape[dim];
                }
                x
            }
            SliceAssign(op) => {
                let (old, new) = (self.value(op.tensor.id)?, self.value(op.value.id)?);
                let ones = self.b.full(1.0, self.b.shape(new));
                let [placed, covered] = [new, ones].map(|mut x| {
                    let mut dims = op.value.shape.to_vec();
                    for (dim, range) in op.ranges.iter().enumerate() {
                        dims[dim] = out.shape[dim];
                        x = self.b.put(x, &dims, dim, &positions(range, dims[dim]));
                    }
                    x
                });
                if self.b.uniform(old) == Some(0.0) {
                    placed
                } else {
                    self.b.pick(covered, placed, old)
                }
            }
            Select(op) => {
                let indices = self.indices(&op.indices, op.tensor.shape[op.dim])?;
                self.b.take(self.value(op.tensor.id)?, &op.tensor.shape, op.dim, &indices)
            }
            SelectAssign(op) if op.update == IndexingUpdateOp::Add && out.dtype.is_float() => {
                let indices = self.indices(&op.indices, out.shape[op.dim])?;
                let placed = self.b.put(self.value(op.value.id)?, &out.shape, op.dim, &indices);
                self.b.binary(Binary::Add, self.value(op.tensor.id)?, placed)
            }
            Gather(op) => {
                let positions = self.flat_positions(&op.tensor, op.dim, &op.indices)?;
                self.b.take_flat(self.value(op.tensor.id)?, positions, shape)
            }
            Scatter(op) if op.update == IndexingUpdateOp::Add && out.dtype.is_float() => {
                let positions = self.flat_positions(&op.tensor, op.dim, &op.indices)?;
                let placed = self.b.put_flat(self.value(op.value.id)?, positions, shape);
                self.b.binary(Binary::Add, self.value(op.tensor.id)?, placed)
            }
            MaskWhere(op) => {
                let (mask, new) = (self.operand(&op.mask, out)?, self.operand(&op.value, out)?);
                let old = self.operand(&op.tensor, out)?;
                self.b.pick(mask, new, old)
            }
            MaskFill(op) => {
                let (mask, new) = (self.operand(&op.mask, out)?, self.b.scalar(op.value.elem()));
                let old = self.operand(&op.tensor, out)?;
                self.b.pick(mask, new, old)
            }
            Equal(op) => self.compare(Compare::Equal, op, false)?,
            EqualElem(op) => self.compare(Compare::Equal, op, false)?,
            NotEqual(op) => self.compare(Compare::Equal, op, false).map(|mask| self.not(mask))?,
            NotEqualElem(op) => {
                self.compare(Compare::Equal, op, false).map(|mask| self.not(mask))?
            }
            other => return self.unknown(other),
        })
    }

    fn numeric(&mut self, operation: &NumericOperationIr, out: &TensorIr) -> Lowered {
        use NumericOperationIr::*;
        match operation {
            Full(op) => Ok(self.b.full(op.value.elem(), matrix_shape(&out.shape))),
            Add(op) => self.binary(Binary::Add, op),
            AddScalar(op) => self.binary(Binary::Add, op),
            Sub(op) => self.binary(Binary::Sub, op),
            SubScalar(op) => self.binary(Binary::Sub, op),
            Mul(op) => self.binary(Binary::Mul, op),
            MulScalar(op) => self.binary(Binary::Mul, op),
            Div(op) => self.binary(Binary::Div, op),
            DivScalar(op) => self.binary(Binary::Div, op),
            Powi(op) => self.binary(Binary::Pow, op),
            PowiScalar(op) => self.binary(Binary::Pow, op),
            Neg(op) => Ok(self.b.scale(self.value(op.input.id)?, -1.0)),
            Abs(op) => Ok(self.b.unary(Unary::Abs, self.value(op.input.id)?)),
            Sign(op) => Ok(self.b.unary(Unary::Sign, self.value(op.input.id)?)),
            Sum(op) => Ok(self.b.sum(self.value(op.input.id)?, [1, 1])),
            SumDim(op) => {
                Ok(self.b.sum_axes(self.value(op.input.id)?, &op.input.shape, &[op.axis]))
            }
            SumDims(op) => Ok(self.b.sum_axes(self.value(op.input.id)?, &op.input.shape, &op.axes)),
            Mean(op) => {
                let total = self.b.sum(self.value(op.input.id)?, [1, 1]);
                Ok(self.b.scale(total, 1.0 / op.input.shape.num_elements() as f64))
            }
            MeanDim(op) => {
                let total = self.b.sum_axes(self.value(op.input.id)?, &op.input.shape, &[op.axis]);
                Ok(self.b.scale(total, 1.0 / op.input.shape[op.axis] as f64))
            }
            Lower(op) => self.compare(Compare::Less, op, false),
            LowerElem(op) => self.compare(Compare::Less, op, false),
            LowerEqual(op) => self.compare(Compare::LessEqual, op, false),
            LowerEqualElem(op) => self.compare(Compare::LessEqual, op, false),
            Greater(op) => self.compare(Compare::Less, op, true),
            GreaterElem(op) => self.compare(Compare::Less, op, true),
            GreaterEqual(op) => self.compare(Compare::LessEqual, op, true),
            GreaterEqualElem(op) => self.compare(Compare::LessEqual, op, true),
            Clamp(op) => self.clamp(&op.tensor, Some(op.min), Some(op.max)),
            ClampMin(op) => self.clamp(&op.lhs, Some(op.rhs), None),
            ClampMax(op) => self.clamp(&op.lhs, None, Some(op.rhs)),
            other => self.unknown(other),
        }
    }

    fn float(&mut self, operation: &FloatOperationIr) -> Lowered {
        use FloatOperationIr::*;
        let (function, op) = match operation {
            Exp(op) => (Unary::Exp, op),
            Log(op) => (Unary::Ln, op),
            Log1p(op) => (Unary::Ln1p, op),
            Erf(op) => (Unary::Erf, op),
            Sqrt(op) => (Unary::Sqrt, op),
            Sin(op) => (Unary::Sin, op),
            Cos(op) => (Unary::Cos, op),
            Tan(op) => (Unary::Tan, op),
            Sinh(op) => (Unary::Sinh, op),
            Cosh(op) => (Unary::Cosh, op),
            Tanh(op) => (Unary::Tanh, op),
            ArcSin(op) => (Unary::Asin, op),
            ArcCos(op) => (Unary::Acos, op),
            ArcTan(op) => (Unary::Atan, op),
            ArcSinh(op) => (Unary::Asinh, op),
            ArcCosh(op) => (Unary::Acosh, op),
            ArcTanh(op) => (Unary::Atanh, op),
            Round(op) => (Unary::Round, op),
            Floor(op) => (Unary::Floor, op),
            Ceil(op) => (Unary::Ceil, op),
            Trunc(op) => (Unary::Trunc, op),
            Recip(op) => return Ok(self.b.recip(self.value(op.input.id)?)),
            Powf(op) => return self.binary(Binary::Pow, op),
            PowfScalar(op) => return self.binary(Binary::Pow, op),
            ArcTan2(op) => return self.binary(Binary::Atan2, op),
            IsNan(op) => {
                let x = self.value(op.input.id)?;
                let number = self.b.compare(Compare::Equal, x, x);
                return Ok(self.not(number));
            }
            IsInf(op) => {
                let (size, limit) = (
                    self.b.unary(Unary::Abs, self.value(op.input.id)?),
                    self.b.scalar(f64::INFINITY),
                );
                return Ok(self.b.compare(Compare::Equal, size, limit));
            }
            Matmul(op) => {
                let (a, b) = (self.value(op.lhs.id)?, self.value(op.rhs.id)?);
                return Ok(self.b.batched_matmul(
                    (a, &op.lhs.shape),
                    (b, &op.rhs.shape),
                    &op.out.shape,
                ));
            }
            other => return self.unknown(other),
        };
        Ok(self.b.unary(function, self.value(op.input.id)?))
    }

    fn logic(&mut self, operation: &BoolOperationIr) -> Lowered {
        use BoolOperationIr::*;
        match operation {
            IntoFloat(op) | IntoInt(op) => self.value(op.input.id),
            Not(op) => self.value(op.input.id).map(|mask| self.not(mask)),
            And(op) => op.lower(self).map(|(a, b)| self.b.pick(a, b, a)),
            Or(op) => op.lower(self).map(|(a, b)| self.b.pick(a, a, b)),
            Xor(op) => self.compare(Compare::Equal, op, false).map(|same| self.not(same)),
        }
    }

    fn activation(&mut self, operation: &ActivationOperationIr) -> Lowered {
        use ActivationOperationIr::*;
        let (zero, one) = (self.b.scalar(0.0), self.b.scalar(1.0));
        Ok(match operation {
            Relu(op) => {
                let x = self.value(op.input.id)?;
                self.b.choose(Compare::LessEqual, [x, zero, zero, x])
            }
            LeakyRelu(op) => {
                let (x, slope) = op.lower(self)?;
                let leak = self.b.mul(x, slope);
                self.b.choose(Compare::Less, [x, zero, leak, x])
            }
            Sigmoid(op) => {
                // Either side uses the exponential that cannot overflow.
                let x = self.value(op.input.id)?;
                let negated = self.b.scale(x, -1.0);
                let exponent = self.b.choose(Compare::Less, [x, zero, x, negated]);
                let small = self.b.unary(Unary::Exp, exponent);
                let above = self.b.choose(Compare::Less, [x, zero, small, one]);
                let below = self.b.binary(Binary::Add, one, small);
                self.b.binary(Binary::Div, above, below)
            }
            Gelu(op) => {
                let x = self.value(op.input.id)?;
                let scaled = self.b.scale(x, std::f64::consts::FRAC_1_SQRT_2);
                let erf = self.b.unary(Unary::Erf, scaled);
                let (gate, half) = (self.b.binary(Binary::Add, erf, one), self.b.scale(x, 0.5));
                self.b.mul(gate, half)
            }
            other => return self.unknown(other),
        })
    }

    fn operand(&mut self, tensor: &TensorIr, out: &TensorIr) -> Lowered {
        Ok(self.b.broadcast_to(self.value(tensor.id)?, &tensor.shape, &out.shape))
    }

    fn binary(&mut self, op: Binary, operands: &impl Operands) -> Lowered {
        operands.lower(self).map(|(a, b)| self.b.binary(op, a, b))
    }

    fn compare(&mut self, compare: Compare, operands: &impl Operands, swap: bool) -> Lowered {
        let (a, b) = operands.lower(self)?;
        Ok(if swap { self.b.compare(compare, b, a) } else { self.b.compare(compare, a, b) })
    }

    fn not(&mut self, mask: Id) -> Id {
        let zero = self.b.scalar(0.0);
        self.b.compare(Compare::Equal, mask, zero)
    }

    fn clamp(
        &mut self,
        tensor: &TensorIr,
        low: Option<ScalarIr>,
        high: Option<ScalarIr>,
    ) -> Lowered {
        let mut x = self.value(tensor.id)?;
        if let Some(high) = high.map(|bound| self.b.scalar(bound.elem())) {
            x = self.b.choose(Compare::Less, [high, x, high, x]);
        }
        if let Some(low) = low.map(|bound| self.b.scalar(bound.elem())) {
            x = self.b.choose(Compare::Less, [x, low, low, x]);
        }
        Ok(x)
    }

    /// The values of an index tensor, which must be known now and lie below `len`.
    fn indices(&self, tensor: &TensorIr, len: usize) -> Lowered<Vec<usize>> {
        let id = self.value(tensor.id)?;
        let array = match &self.b.nodes[self.b.unexpanded(id)].op {
            Op::Constant(array) => array.0.clone(),
            Op::Scalar(bits) => Array::scalar(f64::from_bits(*bits)),
            _ => return Err(self.refusal("indexes a tensor by computed positions")),
        };
        if !array.values().iter().all(|index| (0.0..len as f64).contains(index)) {
            return Err(self.refusal("indexes a tensor outside its bounds"));
        }
        let [rows, columns] = self.b.shape(id);
        Ok((0..rows * columns).map(|i| array.at(i / columns, i % columns) as usize).collect())
    }

    /// Where in `tensor` each element of an element-wise index along `dim` points.
    fn flat_positions(
        &self,
        tensor: &TensorIr,
        dim: usize,
        indices: &TensorIr,
    ) -> Lowered<Vec<usize>> {
        let mut steps = strides(&tensor.shape);
        let step = std::mem::replace(&mut steps[dim], 0);
        let along = self.indices(indices, tensor.shape[dim])?;
        Ok(offsets(&indices.shape, &steps).iter().zip(along).map(|(at, i)| at + i * step).collect())
    }
}

/// The two operands of a tensor-tensor or tensor-number operation.
trait Operands {
    fn lower(&self, lowering: &mut Lowering) -> Lowered<(Id, Id)>;
}

impl Operands for BinaryOpIr {
    fn lower(&self, lowering: &mut Lowering) -> Lowered<(Id, Id)> {
        Ok((lowering.operand(&self.lhs, &self.out)?, lowering.operand(&self.rhs, &self.out)?))
    }
}

impl Operands for ScalarOpIr {
    fn lower(&self, lowering: &mut Lowering) -> Lowered<(Id, Id)> {
        Ok((lowering.value(self.lhs.id)?, lowering.b.scalar(self.rhs.elem())))
    }
}

/// The positions that a slice selects. A negative step walks its range from the end.
fn positions(slice: &Slice, len: usize) -> Vec<usize> {
    let (range, step) = slice.to_range_and_step(len);
    if step > 0 {
        range.step_by(step.unsigned_abs()).collect()
    } else {
        range.rev().step_by(step.unsigned_abs()).collect()
    }
}
