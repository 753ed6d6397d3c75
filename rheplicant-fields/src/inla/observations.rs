//! How each datum depends on its linear predictor.

use rheplicant::Expr;
use statrs::function::gamma::ln_gamma;

use crate::error::require;

/// The distribution of a datum, given its linear predictor `eta`.
#[derive(Clone, Debug)]
pub enum Observations {
    /// Normal about `eta`, with this sd. A formula may give one for each datum.
    Gaussian(Expr),
    /// A count of mean `exp(eta)`. Put the logarithm of any exposure in the offset.
    Poisson,
    /// 1 with the chance `1 / (1 + exp(-eta))`, and otherwise 0.
    Bernoulli,
    /// The sum of this many of those. A formula may give a number for each datum.
    Binomial(Expr),
    /// A count of mean `m = exp(eta)` and variance `m + m^2 / size`, with this size.
    NegativeBinomial(Expr),
}

/// The part of a log-likelihood that depends on `eta`, its slope, minus its curvature, and its third
/// derivative.
pub(super) type Terms = [f64; 4];

impl Observations {
    pub(super) fn argument(&self) -> Expr {
        match self {
            Self::Gaussian(one) | Self::Binomial(one) | Self::NegativeBinomial(one) => one.clone(),
            Self::Poisson | Self::Bernoulli => 1.0.into(),
        }
    }

    /// Refuses a datum that cannot occur. `arg` is the value of the argument there.
    pub(super) fn check(&self, index: usize, y: f64, arg: f64) -> rheplicant::Result<()> {
        let is_count = |value: f64| value >= 0.0 && value.fract() == 0.0;
        let (valid, expected) = match self {
            Self::Gaussian(_) => (y.is_finite(), "finite"),
            Self::Poisson | Self::NegativeBinomial(_) => (is_count(y), "a count"),
            Self::Bernoulli => (y == 0.0 || y == 1.0, "0 or 1"),
            Self::Binomial(_) => (
                is_count(y) && is_count(arg) && y <= arg,
                "a count, up to a whole number of trials",
            ),
        };
        let is_sound = arg.is_finite() && (arg > 0.0 || matches!(self, Self::Binomial(_)));
        if valid && is_sound {
            return Ok(());
        }
        let name = format!("the sd, size or trials of datum {index}");
        require(is_sound, &name, arg, "finite and above zero")?;
        require(false, &format!("datum {index}"), y, format!("{expected}, or NaN if it is missing"))
    }

    /// The part of the log-likelihood that does not depend on `eta`.
    pub(super) fn constant(&self, y: f64, arg: f64) -> f64 {
        match self {
            Self::Gaussian(_) => -(arg * std::f64::consts::TAU.sqrt()).ln(),
            Self::Poisson => -ln_gamma(y + 1.0),
            Self::Bernoulli => 0.0,
            Self::Binomial(_) => ln_gamma(arg + 1.0) - ln_gamma(y + 1.0) - ln_gamma(arg - y + 1.0),
            Self::NegativeBinomial(_) => ln_gamma(y + arg) - ln_gamma(arg) - ln_gamma(y + 1.0),
        }
    }

    pub(super) fn terms(&self, y: f64, arg: f64, eta: f64) -> Terms {
        match self {
            Self::Gaussian(_) => {
                let (residual, precision) = (y - eta, arg.powi(-2));
                [-0.5 * residual * residual * precision, residual * precision, precision, 0.0]
            }
            Self::Poisson => {
                let mean = eta.exp();
                [y * eta - mean, y - mean, mean, -mean]
            }
            Self::Bernoulli | Self::Binomial(_) => logistic(y, arg - y, eta),
            Self::NegativeBinomial(_) => logistic(y, arg, eta - arg.ln()),
        }
    }
}

/// The terms of `wins ln p + losses ln(1 - p)`, for the log-odds `eta`.
fn logistic(wins: f64, losses: f64, eta: f64) -> Terms {
    let tail = (-eta.abs()).exp().ln_1p();
    let [log_p, log_q] = [eta, -eta].map(|odds| odds.min(0.0) - tail);
    let (p, q) = (log_p.exp(), log_q.exp());
    let curvature = (wins + losses) * p * q;
    [wins * log_p + losses * log_q, wins * q - losses * p, curvature, curvature * (p - q)]
}

/// Nodes and weights for a mean over a standard normal. The trapezium rule converges exponentially
/// there.
pub(super) fn quadrature() -> [(f64, f64); 29] {
    std::array::from_fn(|k| {
        let z = 0.5 * (k as f64 - 14.0);
        (z, 0.5 * (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt())
    })
}
