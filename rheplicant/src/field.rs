//! Values on the grid, stored along only the axes on which they vary.

use std::ops::{Add, Div, Mul, Neg, Sub};

use burn::tensor::{DType, Device, Tensor};

use crate::{Array, Error, Result, Shape, device, math};

/// A differentiable quantity over (time, frequency), stored as 1 x 1, T x 1, 1 x N or T x N.
///
/// Arithmetic broadcasts, and moves a field made on the host to the other operand's device.
#[derive(Clone, Debug)]
pub struct Field {
    tensor: Tensor<2>,
    /// The axes that the field was declared along. It matters when one has length 1.
    spans: [bool; 2],
}

impl Field {
    /// One value for the whole grid.
    pub fn scalar(value: f64) -> Self {
        Array::scalar(value).into()
    }

    /// One value for each channel.
    pub fn per_channel(values: impl Into<Vec<f64>>) -> Self {
        Self::from(Array::row(values)).spanning([false, true])
    }

    /// One value for each time sample.
    pub fn per_sample(values: impl Into<Vec<f64>>) -> Self {
        Self::from(Array::column(values)).spanning([true, false])
    }

    /// One value for each sample (row) and channel (column).
    pub fn per_cell(values: Array) -> Self {
        Self::from(values).spanning([true, true])
    }

    pub(crate) fn spanning(self, spans: [bool; 2]) -> Self {
        Self { spans, ..self }
    }

    /// Whether the field varies in time, and in frequency.
    pub fn spans(&self) -> [bool; 2] {
        self.spans
    }

    /// The stored rows and columns.
    pub fn shape(&self) -> Shape {
        self.tensor.dims()
    }

    /// The stored tensor.
    pub fn tensor(&self) -> Tensor<2> {
        self.tensor.clone()
    }

    /// The stored values, read back to the host. This cannot be compiled.
    pub fn to_array(&self) -> Result<Array> {
        Ok(Array::from_tensor(self.tensor())?)
    }

    /// Refuses a field that does not fit a grid of `shape`. `name` is for the message.
    pub fn check(&self, name: &str, shape: Shape) -> Result<()> {
        if (0..2).all(|axis| !self.spans[axis] || self.shape()[axis] == shape[axis]) {
            return Ok(());
        }
        let expected = format!("on the grid of {} samples by {} channels", shape[0], shape[1]);
        Err(Error::shape(name, self.describe(), expected))
    }

    /// The shape in words.
    pub fn describe(&self) -> String {
        let [rows, columns] = self.shape();
        match self.spans {
            [false, false] => "one number".into(),
            [false, true] => format!("{columns} values along frequency"),
            [true, false] => format!("{rows} values along time"),
            [true, true] => format!("{rows} samples by {columns} channels"),
        }
    }

    /// The same values on `device`, in its [precision](device::precision).
    pub fn to_device(&self, device: &Device) -> Self {
        if self.tensor.device() == *device {
            self.clone()
        } else {
            self.map(|x| device::moved(x, device))
        }
    }

    /// Element-wise tensor code applied to the field.
    pub fn map(&self, change: impl FnOnce(Tensor<2>) -> Tensor<2>) -> Self {
        Self { tensor: change(self.tensor()), spans: self.spans }
    }

    /// Element-wise tensor code applied to two fields.
    pub fn zip(&self, other: &Self, join: impl FnOnce(Tensor<2>, Tensor<2>) -> Tensor<2>) -> Self {
        let device = common_device([self, other]);
        let tensor = join(self.to_device(&device).tensor, other.to_device(&device).tensor);
        Self { tensor, spans: [0, 1].map(|axis| self.spans[axis] || other.spans[axis]) }
    }

    /// The field repeated to fill `shape`.
    pub fn expand(&self, shape: Shape) -> Self {
        self.tensor().expand(shape).into()
    }

    /// A table with the rows of each field in turn.
    pub fn stack(fields: &[Field]) -> Self {
        let device = common_device(fields);
        let columns = fields.iter().map(|field| field.shape()[1]).max().unwrap_or(1);
        let rows = fields
            .iter()
            .map(|field| field.to_device(&device).tensor.expand([field.shape()[0], columns]));
        Tensor::cat(rows.collect(), 0).into()
    }

    /// The rows at `indices`, in that order.
    pub fn rows(&self, indices: &[usize]) -> Self {
        self.tensor().select(0, math::indices(indices, &self.tensor.device())).into()
    }

    /// The stored value at a row-major `index`.
    pub fn element(&self, index: usize) -> Self {
        let columns = self.shape()[1];
        self.tensor().narrow(0, index / columns, 1).narrow(1, index % columns, 1).into()
    }

    /// The matrix product of the stored values.
    pub fn matmul(&self, other: &Self) -> Self {
        self.zip(other, Tensor::matmul).tensor.into()
    }

    /// The stored values with rows and columns exchanged.
    pub fn transpose(&self) -> Self {
        Self { tensor: self.tensor().transpose(), spans: [self.spans[1], self.spans[0]] }
    }

    /// The sum of the stored values.
    pub fn sum(&self) -> Self {
        self.tensor().sum().reshape([1, 1]).into()
    }

    /// The mean of the stored values.
    pub fn mean(&self) -> Self {
        self.sum() / self.shape().iter().product::<usize>() as f64
    }

    /// The field to a power.
    pub fn pow(&self, exponent: impl Into<Field>) -> Self {
        // A tensor exponent, since the `ndarray` device rounds a plain one through float32.
        self.zip(&exponent.into(), |base, exponent| {
            let shape = [0, 1].map(|axis| base.dims()[axis].max(exponent.dims()[axis]));
            base.expand(shape).powf(exponent.expand(shape))
        })
    }

    /// The square root.
    pub fn sqrt(&self) -> Self {
        self.pow(0.5)
    }

    /// The field times itself.
    pub fn square(&self) -> Self {
        self * self
    }

    /// The field limited to `low..=high`. NaN stays NaN, and the gradient is zero outside.
    pub fn clamp(&self, low: f64, high: f64) -> Self {
        self.map(|x| math::clamp(x, low, high))
    }

    /// `other` where `mask` is not zero, and this field elsewhere. What is not chosen, NaN
    /// included, never reaches the result.
    pub fn replace(&self, mask: &Field, other: &Field) -> Self {
        let fields = [self, mask, other];
        let device = common_device(fields);
        let shape = [0, 1].map(|axis| fields.iter().map(|f| f.shape()[axis]).max().unwrap_or(1));
        let [old, mask, new] = fields.map(|field| field.to_device(&device).tensor.expand(shape));
        let spans = [0, 1].map(|axis| fields.iter().any(|field| field.spans[axis]));
        Self { tensor: new.mask_where(mask.equal_elem(0.0), old), spans }
    }
}

/// The device of the first field that is not on the host.
fn common_device<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Device {
    let host = device::cpu();
    fields
        .into_iter()
        .map(|field| field.tensor.device())
        .find(|device| *device != host)
        .unwrap_or(host)
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident => $function:expr;)*) => {
        impl Field {
            $($(#[$doc])*
            pub fn $name(&self) -> Self {
                self.map($function)
            })*
        }
    };
}

functions! {
    /// The exponential.
    exp => Tensor::exp;
    /// `exp(x) - 1`, accurate near zero.
    expm1 => math::expm1;
    /// The natural logarithm.
    ln => Tensor::log;
    /// `ln(1 + x)`, accurate near zero.
    ln1p => Tensor::log1p;
    /// The sine of radians.
    sin => Tensor::sin;
    /// The cosine of radians.
    cos => Tensor::cos;
    /// The hyperbolic tangent.
    tanh => Tensor::tanh;
    /// The absolute value.
    abs => Tensor::abs;
    /// `ln(1 + exp(x))`.
    softplus => math::softplus;
    /// `1 / (1 + exp(-x))`.
    sigmoid => math::sigmoid;
}

/// An axis of length 1 stands for the whole grid.
impl From<Tensor<2>> for Field {
    fn from(tensor: Tensor<2>) -> Self {
        let tensor = if tensor.dtype() == DType::F64 { device::settled(tensor) } else { tensor };
        Self { spans: tensor.dims().map(|len| len != 1), tensor }
    }
}

/// An axis of length 1 stands for the whole grid.
impl From<Array> for Field {
    fn from(array: Array) -> Self {
        array.to_tensor(&device::cpu()).into()
    }
}

impl From<f64> for Field {
    fn from(value: f64) -> Self {
        Self::scalar(value)
    }
}

impl From<&Field> for Field {
    fn from(field: &Field) -> Self {
        field.clone()
    }
}

macro_rules! arithmetic {
    ($Trait:ident $method:ident, $by_number:expr, $of_number:expr) => {
        arithmetic!(@ Field, $Trait $method, $by_number, $of_number);
        arithmetic!(@ &Field, $Trait $method, $by_number, $of_number);
    };
    (@ $Left:ty, $Trait:ident $method:ident, $by_number:expr, $of_number:expr) => {
        impl $Trait<&Field> for $Left {
            type Output = Field;
            fn $method(self, other: &Field) -> Field {
                self.zip(other, Tensor::$method)
            }
        }
        impl $Trait<Field> for $Left {
            type Output = Field;
            fn $method(self, other: Field) -> Field {
                self.zip(&other, Tensor::$method)
            }
        }
        impl $Trait<f64> for $Left {
            type Output = Field;
            fn $method(self, number: f64) -> Field {
                self.map(|x| $by_number(x, number))
            }
        }
        impl $Trait<$Left> for f64 {
            type Output = Field;
            fn $method(self, field: $Left) -> Field {
                field.map(|x| $of_number(x, self))
            }
        }
    };
}

arithmetic!(Add add, Tensor::add_scalar, Tensor::add_scalar);
arithmetic!(Sub sub, Tensor::sub_scalar, |x: Tensor<2>, number: f64| -x + number);
arithmetic!(Mul mul, Tensor::mul_scalar, Tensor::mul_scalar);
arithmetic!(Div div, math::divide, |x: Tensor<2>, number: f64| x.recip() * number);

impl Neg for &Field {
    type Output = Field;
    fn neg(self) -> Field {
        self.map(Tensor::neg)
    }
}

impl Neg for Field {
    type Output = Field;
    fn neg(self) -> Field {
        -&self
    }
}
