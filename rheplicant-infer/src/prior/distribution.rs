//! Distributions of one number, for likelihoods and conditionals written by hand.

use rheplicant::{Result, Stream};

use super::family::Family;
use super::real::Dual;
use super::tails::open_uniform;

/// A distribution of one number, with plain numbers for arguments.
///
/// It is cheap to make inside a likelihood. If its arguments are not valid every method gives NaN,
/// which rejects the point, and [`check`](Self::check) says why.
///
/// ```
/// use rheplicant_infer::Distribution;
///
/// let counts = Distribution::poisson(2.0);
/// assert!((counts.log_density(0.0) + 2.0).abs() < 1e-12);
/// assert_eq!(counts.quantile(0.5), 2.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Distribution {
    family: Family,
    args: [f64; 4],
}

/// A log density with its derivatives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gradient {
    /// The log density.
    pub log_density: f64,
    /// Its derivative by the value. It is zero for counts.
    pub by_value: f64,
    /// Its derivative by each argument in order, and then zeros.
    pub by_args: [f64; 4],
}

impl Distribution {
    #[inline]
    pub(crate) fn new(family: Family, given: &[f64]) -> Self {
        Self { family, args: std::array::from_fn(|i| given.get(i).copied().unwrap_or(1.0)) }
    }

    /// Refuses arguments that make no distribution.
    pub fn check(&self) -> Result<()> {
        self.family.check(self.args, "the distribution")
    }

    /// The log of the density, or for counts of the probability. Outside the support it is minus
    /// infinity.
    #[inline]
    pub fn log_density(&self, x: f64) -> f64 {
        let value = self.family.log_density(x, self.args);
        let is_fraction = self.family.is_discrete() && x.fract() != 0.0;
        if value.is_nan() || is_fraction { self.edge(x) } else { value }
    }

    /// The log density where its formula is undefined.
    #[cold]
    fn edge(&self, x: f64) -> f64 {
        if x.is_nan() || self.check().is_err() { f64::NAN } else { f64::NEG_INFINITY }
    }

    /// The log density, and its derivatives inside the support.
    #[inline]
    pub fn gradient(&self, x: f64) -> Gradient {
        let args = std::array::from_fn(|index| Dual::<5>::variable(self.args[index], index));
        let x_index = if self.family.is_discrete() { 5 } else { 4 };
        let Dual(value, [by_args @ .., by_value]) =
            self.family.log_density(Dual::variable(x, x_index), args);
        let is_plain = value.is_finite() && !self.family.is_discrete();
        Gradient {
            log_density: if is_plain { value } else { self.log_density(x) },
            by_value,
            by_args,
        }
    }

    /// The probability of at most `x`.
    pub fn cdf(&self, x: f64) -> f64 {
        let ([low, high], is_discrete) = (self.ends(), self.family.is_discrete());
        match x {
            _ if x.is_nan() || self.check().is_err() => f64::NAN,
            _ if x >= high => 1.0,
            _ if x < low || (x == low && !is_discrete) => 0.0,
            _ if is_discrete => self.family.tails(x.floor(), self.args)[0].exp(),
            _ => self.family.tails(self.family.standard(x, self.args), self.args)[0].exp(),
        }
    }

    /// The least value at which the [`cdf`](Self::cdf) reaches `level`.
    pub fn quantile(&self, level: f64) -> f64 {
        let [low, high] = self.ends();
        match level {
            _ if !(0.0..=1.0).contains(&level) || self.check().is_err() => f64::NAN,
            0.0 => low,
            1.0 => high,
            _ if self.family.is_discrete() => self.count_at(level),
            _ => self.at(self.family.quantile(level, self.args)),
        }
    }

    /// One draw.
    pub fn draw(&self, stream: &mut Stream) -> f64 {
        if self.family.is_discrete() || self.check().is_err() {
            self.quantile(open_uniform(stream))
        } else {
            self.at(self.family.draw(stream, self.args))
        }
    }

    fn ends(&self) -> [f64; 2] {
        let [low, high] = self.family.support(self.args);
        [low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY)]
    }

    /// The value at a standard coordinate, which rounding must not take out of the support.
    fn at(&self, u: f64) -> f64 {
        let [low, high] = self.ends();
        self.family.place(u, self.args)[0].clamp(low, high)
    }

    fn count_at(&self, level: f64) -> f64 {
        let (mut below, mut above) = (-1.0, 0.0);
        while self.cdf(above) < level {
            (below, above) = (above, 2.0 * above + 1.0);
        }
        loop {
            let middle: f64 = (0.5 * (below + above)).floor();
            if middle <= below || middle >= above {
                return above;
            }
            *(if self.cdf(middle) < level { &mut below } else { &mut above }) = middle;
        }
    }
}
