//! How the data scatter about the prediction.

use rheplicant::{Array, Axis, Expr, Field, Mask};

use crate::correlation::Correlation;

/// Gaussian noise, in the units of the prediction.
#[derive(Clone, Debug)]
pub struct NoiseModel {
    pub(crate) level: Level,
    pub(crate) weights: Option<Array>,
    pub(crate) flags: Vec<Mask>,
    pub(crate) floor: f64,
    pub(crate) correlation: Option<(Axis, Correlation)>,
    pub(crate) log_determinant: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a tensor is large, and few of these exist")]
pub(crate) enum Level {
    Fixed(Field),
    Inferred(Expr),
    Radiometer { channel_width: f64, integration_time: f64 },
    Stage(String),
}

impl NoiseModel {
    /// A known standard deviation, which may vary over the grid. Infinity acts as a flag.
    pub fn homoscedastic(sigma: impl Into<Field>) -> Self {
        Self::new(Level::Fixed(sigma.into()))
    }

    /// A standard deviation that is a formula in the latents.
    pub fn inferred(sigma: Expr) -> Self {
        Self::new(Level::Inferred(sigma))
    }

    /// The radiometer equation: `|prediction| / sqrt(channel_width integration_time)`, from the
    /// width of a channel (Hz) and the length of a sample (s).
    pub fn radiometer(channel_width: f64, integration_time: f64) -> Self {
        Self::new(Level::Radiometer { channel_width, integration_time })
    }

    /// Takes the stage on `node` out of the twin, and stands in for its noise as it reaches the
    /// data. This is refused unless all that follows the stage is a fixed scaling of each cell.
    pub fn of_stage(node: impl Into<String>) -> Self {
        Self::new(Level::Stage(node.into()))
    }

    fn new(level: Level) -> Self {
        Self {
            level,
            weights: None,
            flags: Vec::new(),
            floor: 0.0,
            correlation: None,
            log_determinant: true,
        }
    }

    /// For radiometer noise, the least that `|prediction|` is taken to be.
    pub fn floor(self, floor: f64) -> Self {
        Self { floor, ..self }
    }

    /// Correlates the noise along one axis: cells `k` apart have the correlation `rho^k`.
    pub fn ar1(self, along: Axis, rho: f64) -> Self {
        Self { correlation: Some((along, Correlation::Ar1(rho))), ..self }
    }

    /// Correlates the noise along one axis: the covariance of cells `i` and `j` is `matrix[i, j]`
    /// times both their levels. With a level of 1, `matrix` is the covariance itself.
    pub fn correlated(self, along: Axis, matrix: Array) -> Self {
        Self { correlation: Some((along, Correlation::Matrix(matrix))), ..self }
    }

    /// Leaves out the cells that are true in `flags`. Whatever the data hold there has no effect.
    pub fn flagged(mut self, flags: Mask) -> Self {
        self.flags.push(flags);
        self
    }

    /// Divides each cell's variance by its weight. A weight of zero acts as a flag.
    pub fn weighted(self, weights: Array) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Drops the term `ln(2 pi sigma^2)`, leaving `-chi^2 / 2`. Under radiometer noise of fraction
    /// `f` this biases the fit by a factor `1 + f^2`.
    pub fn without_log_determinant(self) -> Self {
        Self { log_determinant: false, ..self }
    }
}
