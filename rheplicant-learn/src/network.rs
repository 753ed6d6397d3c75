//! The stock network: dense layers, with one activation between them.

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::Tensor;
use rheplicant::{Array, Error, Key, Result, Shape, device};
use serde::{Deserialize, Serialize};

use crate::error::{require, require_count};

/// The most weights: 128 MiB, of which training holds about eight copies.
const MAX_WEIGHTS: usize = 1 << 24;

/// The most rows that a network with parameters of these shapes may take at once. Its layers' outputs
/// then fill about 2 GiB, and training holds a few times that.
pub(crate) fn most_rows(shapes: impl IntoIterator<Item = Shape>) -> usize {
    (1 << 29) / shapes.into_iter().map(|shape| shape[1]).sum::<usize>().max(1)
}

/// What follows each hidden layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `sin(w0 x)`, which makes a SIREN (Sitzmann et al. 2020).
    Sine {
        /// The first layer starts with up to `w0 / pi` cycles across the range of a lone input.
        w0: f64,
    },
}

impl Activation {
    /// The usual SIREN.
    pub const SIREN: Self = Self::Sine { w0: 30.0 };

    fn apply(self, x: Tensor<2>) -> Tensor<2> {
        match self {
            Self::Tanh => x.tanh(),
            // Unlike Burn's own, this keeps a NaN on every device.
            Self::Relu => x.clone().mask_fill(x.lower_equal_elem(0.0), 0.0),
            Self::Sine { w0 } => (x * w0).sin(),
        }
    }
}

/// The hidden layers of an [`Mlp`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture {
    /// The units in each.
    pub width: usize,
    /// How many there are.
    pub depth: usize,
    /// What follows each.
    pub activation: Activation,
}

impl Default for Architecture {
    fn default() -> Self {
        Self { width: 16, depth: 2, activation: Activation::Tanh }
    }
}

impl Architecture {
    /// A network whose output starts at exactly zero, as its last layer does.
    ///
    /// For a fan-in of `n`, the other weights and biases start uniform on `+-1/sqrt(n)`. A SIREN has
    /// biases of zero after its first layer, and weights on `+-1/n` there and `+-sqrt(6/n)/w0` later.
    pub fn init(&self, inputs: usize, outputs: usize, key: Key) -> Result<Mlp> {
        require_count("width", self.width, 4096)?;
        require_count("depth", self.depth, 32)?;
        require_count("the number of inputs", inputs, MAX_WEIGHTS)?;
        require_count("the number of outputs", outputs, MAX_WEIGHTS)?;
        let sizes = [vec![inputs], vec![self.width; self.depth], vec![outputs]].concat();
        let count = sizes.windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum();
        require_count("the number of weights", count, MAX_WEIGHTS)?;
        if let Activation::Sine { w0 } = self.activation {
            Error::require_positive("w0", w0)?;
        }
        let (mut stream, mut weights) = (key.stream(), Vec::new());
        for (layer, pair) in sizes.windows(2).enumerate() {
            let n = pair[0] as f64;
            let bounds = match self.activation {
                _ if layer == self.depth => [0.0; 2],
                Activation::Sine { .. } if layer == 0 => [1.0 / n; 2],
                Activation::Sine { w0 } => [(6.0 / n).sqrt() / w0, 0.0],
                _ => [n.sqrt().recip(); 2],
            };
            for (rows, bound) in [pair[0], 1].into_iter().zip(bounds) {
                let draw = |_, _| 2.0 * bound * stream.uniform() - bound;
                weights.push(Array::from_fn([rows, pair[1]], draw));
            }
        }
        Mlp::new(self.activation, &weights)
    }
}

/// A multilayer perceptron with a linear output. Its parameters are `layers.0.weight`,
/// `layers.0.bias` and so on.
#[derive(Module, Debug)]
pub struct Mlp {
    layers: Vec<Linear>,
    #[module(skip)]
    activation: Activation,
}

impl Mlp {
    /// From each layer's weight, inputs by outputs, and then its bias, as a row.
    pub fn new(activation: Activation, weights: &[Array]) -> Result<Self> {
        let (pairs, rest) = weights.as_chunks::<2>();
        let expected = "a weight and a bias for each of two or more layers";
        require(
            pairs.len() > 1 && rest.is_empty(),
            "the number of arrays",
            weights.len(),
            expected,
        )?;
        let (mut layers, [mut inputs, width]) = (Vec::new(), weights[0].shape());
        for (index, pair) in pairs.iter().enumerate() {
            let outputs = if index + 1 < pairs.len() { width } else { pair[0].shape()[1] };
            for ((name, rows), array) in [("weight", inputs), ("bias", 1)].into_iter().zip(pair) {
                let wanted = [rows.max(1), outputs.max(1)];
                if array.shape() != wanted {
                    let [found, wanted] =
                        [array.shape(), wanted].map(|[r, c]| format!("{r} x {c}"));
                    return Err(Error::shape(format!("`layers.{index}.{name}`"), found, wanted));
                }
            }
            let [weight, bias] = pair.each_ref().map(|array| array.to_tensor(&device::cpu()));
            let bias = Some(Param::from_tensor(bias.reshape([outputs])));
            layers.push(Linear { weight: Param::from_tensor(weight), bias });
            inputs = outputs;
        }
        Ok(Self { layers, activation })
    }

    /// The output for each row of `x`.
    pub fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.forward_with(&self.tensors(), x)
    }

    /// The hidden layers.
    pub fn architecture(&self) -> Architecture {
        let width = self.layers[0].weight.dims()[1];
        Architecture { width, depth: self.layers.len() - 1, activation: self.activation }
    }

    /// The arrays that [`new`](Self::new) takes.
    pub fn weights(&self) -> Result<Vec<Array>> {
        Ok(self.tensors().into_iter().map(Array::from_tensor).collect::<Result<_, _>>()?)
    }

    /// The same network with other weights, which may be traced.
    pub(crate) fn forward_with(&self, weights: &[Tensor<2>], mut x: Tensor<2>) -> Tensor<2> {
        for (index, [weight, bias]) in weights.as_chunks().0.iter().enumerate() {
            x = if index == 0 { x } else { self.activation.apply(x) };
            x = match weight.dims() {
                // As a sum, a lone output joins the pass of the activation before it.
                [_, 1] => (x * weight.clone().transpose()).sum_dim(1),
                _ => x.matmul(weight.clone()),
            } + bias.clone();
        }
        x
    }

    /// The output on the device of `x`, for a network that is not being trained.
    pub(crate) fn forward_frozen(&self, x: Tensor<2>) -> Tensor<2> {
        let there = x.device().without_autodiff();
        let weights: Vec<_> =
            self.tensors().into_iter().map(|w| device::moved(w, &there)).collect();
        self.forward_with(&weights, x)
    }

    fn tensors(&self) -> Vec<Tensor<2>> {
        let pair = |layer: &Linear| {
            let bias = layer.bias.as_ref().map(|bias| bias.val().unsqueeze());
            std::iter::once(layer.weight.val()).chain(bias)
        };
        self.layers.iter().flat_map(pair).collect()
    }
}
