//! Priors, each with a map to standard coordinates.
//!
//! Engines work in those coordinates: they are unbounded, of order 1, and 0 at the prior's median.

use std::f64::consts::{LN_2, PI, SQRT_2, TAU};
use std::str::FromStr;

use indexmap::IndexMap;
use rheplicant::{Error, Expr, Field, Grid, Result, Stream};

/// The median of the absolute value of a standard normal.
const HALF_NORMAL_MEDIAN: f64 = 0.674_489_750_196_081_7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Normal,
    LogNormal,
    HalfNormal,
    Exponential,
    Uniform,
    LogUniform,
}

use Family::*;

const FAMILIES: [(&str, Family, &[&str]); 6] = [
    ("normal", Normal, &["mean", "sd"]),
    ("log_normal", LogNormal, &["mean", "sd"]),
    ("half_normal", HalfNormal, &["scale"]),
    ("exponential", Exponential, &["rate"]),
    ("uniform", Uniform, &["low", "high"]),
    ("log_uniform", LogUniform, &["low", "high"]),
];

/// A distribution for each element of a latent, independently.
///
/// An argument is a number, a field, or a formula in the latents declared earlier. Text such as
/// `"uniform(60 MHz, 90 MHz)"` parses into one.
#[derive(Clone, Debug)]
pub struct Prior {
    pub(crate) family: Family,
    args: Vec<Expr>,
}

impl Prior {
    /// A Gaussian.
    pub fn normal(mean: impl Into<Expr>, sd: impl Into<Expr>) -> Self {
        Self { family: Normal, args: vec![mean.into(), sd.into()] }
    }

    /// Positive, with a natural logarithm of this mean and standard deviation.
    pub fn log_normal(mean: impl Into<Expr>, sd: impl Into<Expr>) -> Self {
        Self { family: LogNormal, ..Self::normal(mean, sd) }
    }

    /// The absolute value of a Gaussian about zero.
    pub fn half_normal(scale: impl Into<Expr>) -> Self {
        Self { family: HalfNormal, args: vec![scale.into()] }
    }

    /// Positive, with a mean of `1 / rate`.
    pub fn exponential(rate: impl Into<Expr>) -> Self {
        Self { family: Exponential, args: vec![rate.into()] }
    }

    /// Flat between two bounds.
    pub fn uniform(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        Self { family: Uniform, args: vec![low.into(), high.into()] }
    }

    /// Flat in the logarithm, between two positive bounds.
    pub fn log_uniform(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        Self { family: LogUniform, ..Self::uniform(low, high) }
    }

    /// The arguments.
    pub fn args(&self) -> &[Expr] {
        &self.args
    }

    /// Whether the arguments are in the latent's own units, as a logarithm or a rate is not.
    pub fn has_units_of_value(&self) -> bool {
        !matches!(self.family, LogNormal | Exponential)
    }

    /// The same family, with `change` applied to each argument.
    pub(crate) fn map(&self, change: impl FnMut(&Expr) -> Expr) -> Self {
        Self { family: self.family, args: self.args.iter().map(change).collect() }
    }

    pub(crate) fn given(
        &self,
        earlier: &IndexMap<String, Field>,
        grid: &Grid,
    ) -> Result<Distribution> {
        let args =
            self.args.iter().map(|arg| arg.eval(earlier, Some(grid))).collect::<Result<_>>()?;
        Ok(Distribution { family: self.family, args })
    }
}

impl FromStr for Prior {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let formula: Expr = text.parse()?;
        let (name, args) = formula
            .as_call()
            .ok_or_else(|| Error::setting("the prior", text, "a call such as normal(0, 1)"))?;
        let known = FAMILIES
            .iter()
            .find(|family| family.0.replace('_', "") == name.replace('_', "").to_lowercase());
        let &(name, family, wanted) =
            known.ok_or_else(|| Error::unknown("prior", name, FAMILIES.map(|family| family.0)))?;
        if args.len() != wanted.len() {
            return Err(Error::setting(
                "the prior",
                text,
                format!("{name}({})", wanted.join(", ")),
            ));
        }
        Ok(Self { family, args: args.to_vec() })
    }
}

impl Family {
    /// The log density of standard coordinates, summed. It is the same whatever the arguments.
    pub fn standard_density(self, u: &Field) -> Field {
        let (varying, constant) = match self {
            Normal | LogNormal => (u.square() * -0.5, -0.5 * TAU.ln()),
            HalfNormal => (
                (u.exp() * HALF_NORMAL_MEDIAN).square() * -0.5 + u,
                ((2.0 / PI).sqrt() * HALF_NORMAL_MEDIAN).ln(),
            ),
            Exponential => (u - u.exp() * LN_2, LN_2.ln()),
            Uniform | LogUniform => ((-u).softplus() * -2.0 - u, 0.0),
        };
        varying.sum() + constant * u.shape().iter().product::<usize>() as f64
    }

    /// The standard coordinate below which the prior has the mass `level`.
    pub fn quantile(self, level: f64) -> f64 {
        use statrs::function::erf::{erf_inv, erfc_inv};
        match self {
            Normal | LogNormal => -SQRT_2 * erfc_inv(2.0 * level),
            HalfNormal => (SQRT_2 * erf_inv(level) / HALF_NORMAL_MEDIAN).ln(),
            Exponential => (-(-level).ln_1p() / LN_2).ln(),
            Uniform | LogUniform => (level / (1.0 - level)).ln(),
        }
    }

    /// A standard coordinate drawn from the prior.
    pub fn draw(self, stream: &mut Stream) -> f64 {
        let mut open = || stream.uniform() + f64::EPSILON / 2.0;
        match self {
            Exponential => (-open().ln() / LN_2).ln(),
            Uniform | LogUniform => (open().recip() - 1.0).ln(),
            HalfNormal => (stream.normal().abs() / HALF_NORMAL_MEDIAN).ln(),
            Normal | LogNormal => stream.normal(),
        }
    }
}

/// A prior whose arguments have values.
pub(crate) struct Distribution {
    family: Family,
    pub args: Vec<Field>,
}

impl Distribution {
    pub fn new(family: Family, args: &[Field]) -> Self {
        Self { family, args: args.to_vec() }
    }

    pub fn physical(&self, u: &Field) -> Field {
        let (a, b) = self.ends();
        match self.family {
            Normal => a + b * u,
            LogNormal => (a + b * u).exp(),
            HalfNormal => a * HALF_NORMAL_MEDIAN * u.exp(),
            Exponential => u.exp() * LN_2 / a,
            Uniform => a + (b - a) * u.sigmoid(),
            LogUniform => a * ((b / a).ln() * u.sigmoid()).exp(),
        }
    }

    /// The inverse of `physical`. It is not finite outside the support, or on its edge.
    pub fn standard(&self, x: &Field) -> Field {
        let (a, b) = self.ends();
        match self.family {
            Normal => (x - a) / b,
            LogNormal => (x.ln() - a) / b,
            HalfNormal => (x / (a * HALF_NORMAL_MEDIAN)).ln(),
            Exponential => (x * a / LN_2).ln(),
            Uniform => ((x - a) / (b - x)).ln(),
            LogUniform => ((x / a).ln() / (b / x).ln()).ln(),
        }
    }

    /// The log density, summed over elements that must lie in the support.
    pub fn density(&self, x: &Field) -> Field {
        let (a, b) = self.ends();
        let total = |each: Field| each.expand(x.shape()).sum();
        match self.family {
            Normal => Normal.standard_density(&self.standard(x)) - total(b.ln()),
            LogNormal => Normal.standard_density(&self.standard(x)) - total((b * x).ln()),
            HalfNormal => Normal.standard_density(&(x / a)) + total((2.0 / a).ln()),
            Exponential => total(a.ln() - a * x),
            Uniform => -total((b - a).ln()),
            LogUniform => -total((x * (b / a).ln()).ln()),
        }
    }

    /// Refuses arguments that make no distribution.
    pub fn check(&self) -> Result<()> {
        let (a, b) = self.ends();
        let (name, margin, expected) = match self.family {
            Normal | LogNormal => ("the prior's sd", b.clone(), "above zero"),
            HalfNormal | Exponential => ("the prior's argument", a.clone(), "above zero"),
            Uniform => ("the prior's upper bound less its lower", b - a, "above zero"),
            LogUniform => (
                "the logarithm of the prior's upper bound over its lower",
                b.ln() - a.ln(),
                "above zero, with both bounds positive",
            ),
        };
        if let Some(value) = a.to_array()?.values().iter().find(|value| !value.is_finite()) {
            return Err(Error::setting("the prior's first argument", value, "finite"));
        }
        match margin.to_array()?.values().iter().find(|&&value| !(value > 0.0 && value.is_finite()))
        {
            Some(value) => Err(Error::setting(name, value, format!("finite and {expected}"))),
            None => Ok(()),
        }
    }

    /// The first and last arguments.
    fn ends(&self) -> (&Field, &Field) {
        (&self.args[0], &self.args[self.args.len() - 1])
    }
}
