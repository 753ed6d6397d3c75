//! A dense layer with Gaussian priors (Blundell et al. 2015).

use burn::module::Module;
use rheplicant::{Array, Error, Expr, Field, Grid, Key, Operator, Result, State, var};

use crate::{Latent, Prior, Uncertain};

/// `x W + b`, whose `weight` and `bias` are latents of any model that holds the layer.
///
/// As a stage of a twin it mixes the channels of each spectrum. Inside your own operator, call
/// [`apply`](Self::apply).
#[derive(Module, Debug)]
pub struct BayesianDense {
    scale: Option<Uncertain>,
    weight: Uncertain,
    bias: Uncertain,
}

impl BayesianDense {
    /// The priors are `Normal(0, sd / sqrt(inputs))` for the weights and `Normal(0, sd)` for the
    /// biases, and the first values are drawn from them.
    pub fn new([inputs, outputs]: [usize; 2], sd: f64, key: Key) -> Result<Self> {
        Self::build([inputs, outputs], sd, None, key)
    }

    /// As [`new`](Self::new), with one more latent, `scale`, in place of `sd`. It starts at `sd`.
    pub fn hierarchical(shape: [usize; 2], sd: f64, scale: Prior, key: Key) -> Result<Self> {
        Self::build(shape, sd, Some(scale), key)
    }

    fn build(shape: [usize; 2], sd: f64, scale: Option<Prior>, key: Key) -> Result<Self> {
        let (sd, mut stream) = (Error::require_positive("sd", sd)?, key.stream());
        Grid::check_size(shape).map_err(|_| {
            let found = format!("{} x {}", shape[0], shape[1]);
            Error::shape("the layer", found, "neither empty nor larger than a grid may be")
        })?;
        let width = if scale.is_some() { var("scale") } else { Expr::from(sd) };
        let mut gaussian = |rows: usize| {
            let share = (rows as f64).sqrt().recip();
            let values = Array::from_fn([rows, shape[1]], |_, _| sd * share * stream.normal());
            Uncertain::new(
                values,
                Latent::new(Prior::normal(0.0, width.clone() * share)).regularised(),
            )
        };
        let scale = scale.map(|prior| Uncertain::new(sd, Latent::new(prior).regularised()));
        Ok(Self { scale, weight: gaussian(shape[0]), bias: gaussian(1) })
    }

    /// From a row of inputs to a row of outputs, for each row.
    pub fn apply(&self, x: &Field) -> Result<Field> {
        let weight = self.weight.field();
        let (found, inputs) = (x.shape()[1], weight.shape()[0]);
        if found != inputs {
            let expected = format!("{inputs} wide, as the layer is");
            return Err(Error::shape("the layer's input", format!("{found} wide"), expected));
        }
        Ok(x.matmul(&weight) + self.bias.field())
    }
}

impl Operator for BayesianDense {
    fn forward(&self, state: &State) -> Result<State> {
        let data = state.data()?;
        state.with_data(self.apply(&data.expand([data.shape()[0], state.grid().shape()[1]]))?)
    }
}
