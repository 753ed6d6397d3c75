//! A prior that is known only by its score: the gradient of its log density.

use std::sync::Arc;

use rheplicant::{Array, Field, Shape};
use rheplicant_infer::{FieldPrior, Latent};
use rheplicant_learn::ScoreNetwork;

use crate::Result;
use crate::component::require_mean;
use crate::error::{require, require_cells};

type Function = dyn Fn(&Field, &Field) -> rheplicant::Result<Field> + Send + Sync;

/// A prior given by `s(x, t)`: the gradient by `x` of the log density of the field plus white noise
/// of standard deviation `t`. It converts into a [`Latent`].
///
/// It has no value, so only the engines `Annealed`, `Langevin` and `Map` take it.
#[derive(Clone)]
pub struct Score {
    mean: Array,
    spread: f64,
    function: Arc<Function>,
}

impl Score {
    /// From tensor code for `s(x, t)`. `mean` is about the prior's mean, and gives the field its
    /// shape. `spread` is about the prior's standard deviation along its widest direction.
    pub fn new(
        mean: Array,
        spread: f64,
        score: impl Fn(&Field, &Field) -> rheplicant::Result<Field> + Send + Sync + 'static,
    ) -> Result<Self> {
        require_cells(mean.values().len())?;
        require_mean(&mean.clone().into(), mean.shape())?;
        let spread = rheplicant::Error::require_positive("the spread", spread)?;
        Ok(Self { mean, spread, function: Arc::new(score) })
    }

    /// From a trained network, for a field of this shape.
    pub fn learned(network: ScoreNetwork, shape: Shape) -> Result<Self> {
        let size = network.mean().len();
        crate::geometry::require_layout(shape, size)?;
        let (mean, spread) = (Array::new(shape, network.mean().to_vec())?, network.spread());
        Self::new(mean, spread, move |x, t| {
            let score = network.score(&x.tensor().reshape([1, size]).into(), t)?;
            Ok(score.tensor().reshape(shape).into())
        })
    }
}

impl FieldPrior for Score {
    fn shape(&self) -> Shape {
        self.mean.shape()
    }

    fn colour(&self, u: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(Field::from(self.mean.clone()) + u * self.spread)
    }

    fn whiten(&self, x: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok((x - Field::from(self.mean.clone())) / self.spread)
    }

    fn log_det(&self, _: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(Field::scalar(self.spread.ln() * self.mean.values().len() as f64))
    }

    fn is_penalty(&self) -> bool {
        true
    }

    fn has_value(&self) -> bool {
        false
    }

    fn score(&self, u: &Field, blur: &Field) -> rheplicant::Result<Field> {
        let score = (self.function)(&self.colour(u, &[])?, &(blur * self.spread))?;
        require(score.shape() == u.shape(), "the score", score.describe(), u.describe())?;
        Ok(score * self.spread)
    }
}

impl std::fmt::Debug for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Score({:?})", self.mean.shape())
    }
}

impl From<Score> for Latent {
    fn from(score: Score) -> Self {
        Self::field(score)
    }
}
