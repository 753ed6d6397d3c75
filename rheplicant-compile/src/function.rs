//! A function of tensors that is compiled when it can be, and right either way.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use burn::tensor::{Device, Tensor};

use crate::array::{Array, Shape};

use crate::derive::Derivative;
use crate::program::{Linearity, Program};
use crate::runner::Plan;
use crate::{Error, Execution, Gpu, Runner, device, trace};

/// One input of a [`Function`].
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) shape: Shape,
    pub(crate) slow: bool,
    value: Option<Array>,
    is_key: bool,
}

impl Port {
    /// An input given at every call.
    pub fn hot(shape: Shape) -> Self {
        Self { shape, slow: false, value: None, is_key: false }
    }

    /// A hot input that holds a [`Key`](crate::Key).
    pub fn key() -> Self {
        Self { is_key: true, ..Self::hot([1, 2]) }
    }

    /// An input that seldom changes, such as data, with its first value. Work that depends only on
    /// slow inputs is repeated only after [`Runner::set`].
    pub fn slow(value: Array) -> Self {
        Self { shape: value.shape(), slow: true, value: Some(value), is_key: false }
    }

    /// This input's `value` as a tensor. A key stays on the host, since float32 would round it.
    pub(crate) fn tensor(&self, value: &Array, device: &Device) -> Tensor<2> {
        value.to_tensor(&if self.is_key { device::cpu() } else { device.clone() })
    }

    pub(crate) fn value(&self) -> Array {
        self.value.clone().unwrap_or_else(|| Array::full(self.shape, 0.0))
    }
}

type Body<E> = dyn Fn(&[Tensor<2>], &Device) -> Result<Vec<Tensor<2>>, E> + Send + Sync;

/// A pure function from matrices to matrices, written in Burn tensor code. `E` is its error type.
pub struct Function<E>(Arc<Inner<E>>);

struct Inner<E> {
    ports: Vec<Port>,
    outputs: Vec<Shape>,
    body: Arc<Body<E>>,
    form: Form,
    plan: OnceLock<Plan>,
}

#[derive(Clone)]
enum Form {
    /// With the GPU that it runs on, if any.
    Compiled(Arc<Program>, Option<Gpu>),
    /// With the reason, if compiling was asked for and failed.
    OpByOp(Device, Option<String>),
}

impl<E> Clone for Function<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> std::fmt::Debug for Function<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inputs: Vec<_> = self.0.ports.iter().map(|port| port.shape).collect();
        write!(f, "Function({inputs:?} -> {:?})", self.0.outputs)
    }
}

impl<E: From<Error> + Display + 'static> Function<E> {
    /// Traces `body`, which must make its tensors on the device it is handed.
    ///
    /// If the trace fails, `body` runs once op by op with zeros for the hot inputs. An error from
    /// that run is returned; otherwise the function works op by op from then on.
    pub fn new(
        ports: Vec<Port>,
        execution: &Execution,
        body: impl Fn(&[Tensor<2>], &Device) -> Result<Vec<Tensor<2>>, E> + Send + Sync + 'static,
    ) -> Result<Self, E> {
        let shapes: Vec<_> = ports.iter().map(|port| port.shape).collect();
        let gpu = if let Execution::Gpu(gpu) = execution { Some(*gpu) } else { None };
        let (device, reason) = match execution {
            Execution::OpByOp(device) => (device.clone(), None),
            Execution::Compiled | Execution::Gpu(_) => match trace::trace(&shapes, &body) {
                Ok(program) => return Ok(Self::compiled(ports, Arc::new(body), program, gpu)),
                Err(reason) => (device::cpu(), Some(reason.to_string())),
            },
        };
        let inputs: Vec<_> = ports.iter().map(|port| port.tensor(&port.value(), &device)).collect();
        let outputs =
            trace::guarded(|| body(&inputs, &device))??.iter().map(Tensor::dims).collect();
        Ok(Self::assemble(ports, outputs, Arc::new(body), Form::OpByOp(device, reason)))
    }

    fn compiled(ports: Vec<Port>, body: Arc<Body<E>>, program: Program, gpu: Option<Gpu>) -> Self {
        let outputs = program.outputs.iter().map(|&id| program.nodes[id].shape).collect();
        Self::assemble(ports, outputs, body, Form::Compiled(Arc::new(program), gpu))
    }

    fn assemble(ports: Vec<Port>, outputs: Vec<Shape>, body: Arc<Body<E>>, form: Form) -> Self {
        Self(Arc::new(Inner { ports, outputs, body, form, plan: OnceLock::new() }))
    }

    /// The inputs.
    pub fn ports(&self) -> &[Port] {
        &self.0.ports
    }

    /// The shapes of the outputs.
    pub fn outputs(&self) -> &[Shape] {
        &self.0.outputs
    }

    /// How the function runs. A function that calls this one should run the same way.
    pub fn execution(&self) -> Execution {
        match &self.0.form {
            Form::OpByOp(device, None) => Execution::OpByOp(device.clone()),
            Form::Compiled(_, Some(gpu)) => Execution::Gpu(*gpu),
            _ => Execution::Compiled,
        }
    }

    /// Why the function runs op by op although compiling was asked for.
    pub fn fallback(&self) -> Option<&str> {
        match &self.0.form {
            Form::Compiled(..) => None,
            Form::OpByOp(_, reason) => reason.as_deref(),
        }
    }

    /// How an output depends on these inputs jointly. It is known only for a compiled function.
    pub fn linearity(&self, output: usize, inputs: &[usize]) -> Option<Linearity> {
        match &self.0.form {
            Form::Compiled(program, _) => Some(program.linearity(output, inputs)),
            Form::OpByOp(..) => None,
        }
    }

    /// The function without the clamps that act on affine functions of these inputs. A function
    /// that runs op by op keeps them.
    pub fn unclamped(&self, inputs: &[usize]) -> Self {
        match &self.0.form {
            Form::Compiled(program, gpu) => Self::compiled(
                self.0.ports.clone(),
                self.0.body.clone(),
                program.unclamped(inputs),
                *gpu,
            ),
            Form::OpByOp(..) => self.clone(),
        }
    }

    /// The function as a GPU would run it, with each host operation replaced by its
    /// [tensor code](crate::HostOp::tensor_code). It still runs where it did.
    pub fn in_tensor_code(&self) -> Result<Self, Error> {
        let Form::Compiled(program, gpu) = &self.0.form else { return Ok(self.clone()) };
        Ok(program.in_tensor_code()?.map_or_else(
            || self.clone(),
            |plain| Self::compiled(self.0.ports.clone(), self.0.body.clone(), plain, *gpu),
        ))
    }

    /// Applies the function inside other tensor code. In a trace its program is copied in.
    pub fn call(&self, inputs: &[Tensor<2>], device: &Device) -> Result<Vec<Tensor<2>>, E> {
        let found: Vec<_> = inputs.iter().map(Tensor::dims).collect();
        if found != self.shapes() {
            let (expected, found) =
                (format!("takes shapes {:?}", self.shapes()), format!("{found:?}"));
            return Err(Error::Call { expected, found }.into());
        }
        if !trace::is_traced(device) {
            return trace::guarded(|| (self.0.body)(inputs, device))?;
        }
        let reason = self.fallback().unwrap_or("a part of the model runs op by op");
        match &self.0.form {
            Form::Compiled(program, _) => trace::call(program, inputs, device),
            Form::OpByOp(..) => None,
        }
        .ok_or_else(|| Error::Untraceable(reason.into()).into())
    }

    /// Something to evaluate the function with. Each thread needs its own.
    pub fn runner(&self) -> Runner<E> {
        match &self.0.form {
            Form::OpByOp(device, _) => Runner::op_by_op(self.clone(), device),
            Form::Compiled(program, gpu) => {
                // Made outside the lock: a thread that waits for the pool may take up a job that comes here.
                let plan = self.0.plan.get().unwrap_or_else(|| {
                    let plan = Plan::new(program, &self.0.ports, *gpu);
                    self.0.plan.get_or_init(|| plan)
                });
                Runner::compiled(self.clone(), plan)
            }
        }
    }

    /// The same inputs; the first output, which must be 1 x 1, and its gradient by each of `by`.
    pub fn gradient(&self, by: &[usize]) -> Result<Self, E> {
        if self.0.outputs.first() != Some(&[1, 1]) {
            let (expected, found) =
                ("must return one number first".into(), format!("{:?}", self.0.outputs));
            return Err(Error::Call { expected, found }.into());
        }
        let (source, picked) = (self.clone(), by.to_vec());
        self.derived(Derivative::Gradient, by, move |inputs, device| {
            let (value, gradients) = source.backward(inputs, &picked, None, device)?;
            Ok([vec![value], gradients].concat())
        })
    }

    /// The transposed Jacobian of the first output, by the inputs `by`, times a vector.
    ///
    /// All inputs become slow, and one hot input shaped as that output follows them.
    pub fn pullback(&self, by: &[usize]) -> Result<Self, E> {
        let (source, picked) = (self.clone(), by.to_vec());
        self.derived(Derivative::Pullback, by, move |inputs, device| {
            let (point, cotangent) = inputs.split_at(source.ports().len());
            Ok(source.backward(point, &picked, cotangent.first(), device)?.1)
        })
    }

    /// The Jacobian of the first output, by the inputs `by`, times a vector.
    ///
    /// All inputs become slow, and a hot input shaped as each of `by` follows them. Op by op, Burn
    /// has no forward mode, so this is a central difference with a step of 1e-5.
    pub fn pushforward(&self, by: &[usize]) -> Result<Self, E> {
        self.execution().require_f64("a linear solve or a curvature")?;
        let (source, picked) = (self.clone(), by.to_vec());
        self.derived(Derivative::Pushforward, by, move |inputs, device| {
            let (point, tangents) = inputs.split_at(source.ports().len());
            let largest = tangents.iter().map(|t| t.clone().max_abs().into_scalar::<f64>());
            let step = 1e-5 / largest.fold(1e-200, f64::max);
            let [ahead, behind] = [step, -step].map(|step| {
                let mut moved = point.to_vec();
                for (&index, tangent) in picked.iter().zip(tangents) {
                    moved[index] = moved[index].clone() + tangent.clone() * step;
                }
                source.call(&moved, device).map(|mut outputs| outputs.swap_remove(0))
            });
            Ok(vec![(ahead? - behind?) * (0.5 / step)])
        })
    }

    fn shapes(&self) -> Vec<Shape> {
        self.0.ports.iter().map(|port| port.shape).collect()
    }

    fn derived(
        &self,
        kind: Derivative,
        by: &[usize],
        body: impl Fn(&[Tensor<2>], &Device) -> Result<Vec<Tensor<2>>, E> + Send + Sync + 'static,
    ) -> Result<Self, E> {
        let shapes = self.shapes();
        let xs: Option<Vec<Shape>> = by.iter().map(|&index| shapes.get(index).copied()).collect();
        let (Some(xs), Some(&y)) = (xs, self.0.outputs.first()) else {
            let expected =
                format!("has {} inputs and {} outputs", shapes.len(), self.0.outputs.len());
            return Err(
                Error::Call { expected, found: format!("a derivative by inputs {by:?}") }.into()
            );
        };
        let (added, outputs) = match kind {
            Derivative::Gradient => (Vec::new(), [vec![y], xs].concat()),
            Derivative::Pullback => (vec![y], xs),
            Derivative::Pushforward => (xs, vec![y]),
        };
        let kept = self
            .0
            .ports
            .iter()
            .map(|port| Port { slow: port.slow || kind != Derivative::Gradient, ..port.clone() });
        let ports = kept.chain(added.into_iter().map(Port::hot)).collect();
        Ok(match &self.0.form {
            Form::Compiled(program, gpu) => {
                Self::compiled(ports, Arc::new(body), program.derive(kind, &shapes, by)?, *gpu)
            }
            form => Self::assemble(ports, outputs, Arc::new(body), form.clone()),
        })
    }

    /// Burn's own reverse mode, op by op: the first output and the gradients of its weighted sum.
    fn backward(
        &self,
        inputs: &[Tensor<2>],
        by: &[usize],
        weights: Option<&Tensor<2>>,
        device: &Device,
    ) -> Result<(Tensor<2>, Vec<Tensor<2>>), E> {
        if device.is_autodiff() {
            return Err(
                Error::Untraceable("second derivatives need a model that compiles".into()).into()
            );
        }
        let mut inputs: Vec<_> = inputs.iter().map(|input| input.clone().autodiff()).collect();
        by.iter().for_each(|&index| inputs[index] = inputs[index].clone().require_grad());
        let value = self.call(&inputs, &device.clone().autodiff())?.swap_remove(0);
        let total =
            weights.map_or_else(|| value.clone(), |w| value.clone() * w.clone().autodiff()).sum();
        let all = total.is_tracked().then(|| total.backward());
        let gradient = |&index: &usize| {
            let found = all.as_ref().and_then(|all| inputs[index].grad(all));
            found.unwrap_or_else(|| inputs[index].clone().without_autodiff().zeros_like())
        };
        Ok((value.without_autodiff(), by.iter().map(gradient).collect()))
    }
}
