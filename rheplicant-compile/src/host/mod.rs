//! Operations that Rust code computes on the host, as steps of tensor code.

mod autodiff;
mod program;

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use burn::backend::Flex;
use burn::tensor::{DType, Tensor, TensorData};

pub(crate) use autodiff::Rule;

use crate::array::{Shape, size};
use crate::{Error, cpu, device, trace};

/// One input of a [`HostOp`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// The values, row by row.
    pub values: &'a [f64],
    /// Rows and columns.
    pub shape: Shape,
}

/// A pure function from float64 matrices to one more, computed by Rust code.
///
/// It works op by op and in a compiled [`Function`](crate::Function), where it has derivatives of
/// any order. There, equal operations on the same inputs are computed once, and one whose inputs are
/// all constants is computed when it is traced.
///
/// ```
/// use burn::tensor::Tensor;
/// use rheplicant_compile::{Array, Error, HostOp, Operand, Shape, device};
///
/// /// The running sum of all the values.
/// #[derive(Debug, PartialEq)]
/// struct RunningSum;
///
/// impl HostOp for RunningSum {
///     fn name(&self) -> &'static str {
///         "the running sum"
///     }
///     fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
///         if let [shape] = inputs { Ok(*shape) } else { Err("takes one matrix".into()) }
///     }
///     fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
///         inputs[0].values.iter().zip(out).fold(0.0, |sum, (x, out)| {
///             *out = sum + x;
///             *out
///         });
///     }
///     fn backward(&self, _: usize, _: &[Tensor<2>], _: Tensor<2>, cotangent: Tensor<2>)
///         -> Result<Tensor<2>, Error>
///     {
///         Ok(RunningSum.apply(&[cotangent.flip([0, 1])])?.flip([0, 1]))
///     }
///     fn is_linear(&self, _: &[bool]) -> bool {
///         true
///     }
/// }
///
/// let sums = RunningSum.apply(&[Array::row([1.0, 2.0, 3.0]).to_tensor(&device::cpu())])?;
/// assert_eq!(Array::from_tensor(sums)?.values(), [1.0, 3.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
pub trait HostOp: Debug + PartialEq + Send + Sync + Sized + 'static {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// The shape of the result, or what it needs instead, as in "takes a square matrix".
    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String>;

    /// Writes the result, row by row, over the zeros in `out`. Where there is none, it writes NaN,
    /// which an engine takes for a point to reject.
    fn compute(&self, inputs: &[Operand], out: &mut [f64]);

    /// The gradient by input `index` of `sum(cotangent * output)`, in tensor code. That may apply
    /// host operations, this one included.
    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        output: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error>;

    /// Whether the result is affine in the inputs marked as `varying`, taken together.
    fn is_linear(&self, _varying: &[bool]) -> bool {
        false
    }

    /// The same result without this operation, for a GPU to run. If there is none, a function that
    /// needs the operation at each call is refused there.
    fn tensor_code(&self, _inputs: &[Tensor<2>]) -> Option<Result<Tensor<2>, Error>> {
        None
    }

    /// Applies the operation. The result is on the device of the first input that is not on the CPU.
    fn apply(self, inputs: &[Tensor<2>]) -> Result<Tensor<2>, Error> {
        Host(Arc::new(self)).apply(inputs)
    }
}

/// A host operation of any type.
#[derive(Clone, Debug)]
pub(crate) struct Host(pub Arc<dyn Erased>);

pub(crate) trait Erased: Any + Debug + Send + Sync {
    fn label(&self) -> &'static str;
    fn equals(&self, other: &dyn Any) -> bool;
    fn result_shape(&self, inputs: &[Shape]) -> Result<Shape, String>;
    fn run(&self, inputs: &[Operand], out: &mut [f64]);
    fn pull_back(
        &self,
        rule: &Rule,
        index: usize,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error>;
    fn linear_in(&self, varying: &[bool]) -> bool;
    fn written_out(&self, inputs: &[Tensor<2>]) -> Result<Tensor<2>, Error>;
}

impl<T: HostOp> Erased for T {
    fn label(&self) -> &'static str {
        self.name()
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn result_shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        self.shape(inputs)
    }

    fn run(&self, inputs: &[Operand], out: &mut [f64]) {
        self.compute(inputs, out);
    }

    fn pull_back(
        &self,
        rule: &Rule,
        index: usize,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        self.backward(index, &rule.inputs, rule.output.clone(), cotangent)
    }

    fn linear_in(&self, varying: &[bool]) -> bool {
        self.is_linear(varying)
    }

    fn written_out(&self, inputs: &[Tensor<2>]) -> Result<Tensor<2>, Error> {
        self.tensor_code(inputs).unwrap_or(Err(Error::HostOnly(self.name())))
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.equals(&*other.0)
    }
}

impl Eq for Host {}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.label().hash(state);
    }
}

impl Host {
    fn apply(self, inputs: &[Tensor<2>]) -> Result<Tensor<2>, Error> {
        let shapes: Vec<_> = inputs.iter().map(Tensor::dims).collect();
        let shape = match inputs.is_empty() || shapes.iter().any(|&shape| size(shape) == 0) {
            true => Err("takes at least one matrix, and none that is empty".into()),
            false => self.0.result_shape(&shapes),
        };
        let shape =
            shape.map_err(|needs| Error::Operands { name: self.0.label(), needs, shapes })?;

        let cpu = device::cpu();
        let home = inputs.iter().map(Tensor::device).find(|device| *device != cpu);
        let home = home.unwrap_or(cpu.clone());
        let place = if trace::is_traced(&home) { &home } else { &cpu };
        let inputs: Vec<_> = inputs.iter().map(|input| at(input.clone(), place)).collect();
        if let Some(result) = trace::host(&self, &inputs, shape) {
            return Ok(result);
        }
        let plain: Vec<_> = inputs.iter().map(|input| input.clone().without_autodiff()).collect();
        let rule = Rule { output: self.on_cpu(&plain, shape)?, inputs: plain, op: self };
        Ok(at(rule.track(&inputs)?, &home))
    }

    /// The result for tensors on the CPU, which are read in place.
    fn on_cpu(&self, inputs: &[Tensor<2>], shape: Shape) -> Result<Tensor<2>, Error> {
        let unreadable = || Error::Read("they are not in float64 on the CPU".into());
        let stores = inputs
            .iter()
            .map(|input| Some(input.clone().try_into_primitive::<Flex>().ok()?.to_contiguous()));
        let stores: Vec<_> = stores.collect::<Option<_>>().ok_or_else(unreadable)?;
        let operands = stores
            .iter()
            .zip(inputs)
            .map(|(store, input)| Some(Operand { values: store.as_slice()?, shape: input.dims() }));
        let mut out = cpu::zeros(size(shape));
        self.0.run(&operands.collect::<Option<Vec<_>>>().ok_or_else(unreadable)?, &mut out);
        Ok(Tensor::from_data(TensorData::new(out, shape), (&device::cpu(), DType::F64)))
    }
}

fn at(tensor: Tensor<2>, device: &burn::tensor::Device) -> Tensor<2> {
    if tensor.device() == *device { device::settled(tensor) } else { device::moved(tensor, device) }
}
