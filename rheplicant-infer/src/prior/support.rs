//! Which values a family allows, and which arguments.

use rheplicant::{Error, Result};

use super::family::Family::{self, *};
use super::real::Real;

impl Family {
    /// The least and the greatest value, where there is one.
    #[inline(always)]
    pub fn support<T: Real>(self, [a, b, c, d]: [T; 4]) -> [Option<T>; 2] {
        match self {
            Normal | StudentT | Cauchy | Laplace => [None, None],
            Uniform | LogUniform => [Some(a), Some(b)],
            TruncatedNormal => [Some(c), Some(d)],
            Flat { low, high } => [low.then_some(a), high.then_some(b)],
            Beta | BernoulliLogit => [Some(a.lift(0.0)), Some(a.lift(1.0))],
            Binomial => [Some(a.lift(0.0)), Some(a)],
            LogNormal | HalfNormal | Exponential | Gamma | InverseGamma | HalfCauchy | Poisson
            | NegativeBinomial => [Some(a.lift(0.0)), None],
        }
    }

    /// Shows `visit` each quantity that must be above zero, with its name.
    #[inline(always)]
    fn conditions<T: Real>(self, [a, b, c, d]: [T; 4], mut visit: impl FnMut(&'static str, T)) {
        const SPAN: &str = "upper bound less the lower";
        let or_zero = |x: T| x + f64::MIN_POSITIVE;
        match self {
            Normal | LogNormal => visit("sd", b),
            HalfNormal | HalfCauchy => visit("scale", a),
            Cauchy | Laplace => visit("scale", b),
            Exponential => visit("rate", a),
            Poisson => visit("rate", or_zero(a)),
            Uniform | Flat { low: true, high: true } => visit(SPAN, b - a),
            LogUniform => {
                visit("lower bound", a);
                visit(SPAN, b - a)
            }
            TruncatedNormal => {
                visit("sd", b);
                visit(SPAN, d - c)
            }
            Gamma => {
                visit("shape", a);
                visit("rate", b)
            }
            InverseGamma => {
                visit("shape", a);
                visit("scale", b)
            }
            Beta => {
                visit("alpha", a);
                visit("beta", b)
            }
            StudentT => {
                visit("df", a);
                visit("scale", c)
            }
            Binomial => {
                visit("p", or_zero(b));
                visit("1 - p", or_zero(-b + 1.0))
            }
            NegativeBinomial => {
                visit("mean", or_zero(a));
                visit("concentration", b)
            }
            BernoulliLogit | Flat { .. } => {}
        }
    }

    /// `value` where the arguments make a distribution, and otherwise `otherwise`.
    #[inline(always)]
    fn if_valid<T: Real>(self, args: [T; 4], mut value: T, otherwise: f64) -> T {
        self.conditions(args, |_, margin| value = margin.pick(value, value.lift(otherwise)));
        value
    }

    /// The log density: minus infinity outside the support, and NaN for arguments that are not valid.
    #[inline(always)]
    pub fn log_density<T: Real>(self, x: T, args: [T; 4]) -> T {
        let [low, high] = self.support(args);
        let outside = low.map(|low| low - x).into_iter().chain(high.map(|high| x - high));
        let density = outside.fold(self.kernel(x, args) + self.constant(args), |density, by| {
            by.pick(x.lift(f64::NEG_INFINITY), density)
        });
        self.if_valid(args, density, f64::NAN)
    }

    /// 0 if `x` lies strictly inside the support of a valid distribution, and otherwise 1.
    pub fn strays<T: Real>(self, x: T, args: [T; 4]) -> T {
        let [low, high] = self.support(args);
        let margins = [x - low.unwrap_or(x.lift(f64::MIN)), high.unwrap_or(x.lift(f64::MAX)) - x];
        let strays = margins.iter().fold(x.lift(0.0), |flag, by| by.pick(flag, x.lift(1.0)));
        self.if_valid(args, strays, 1.0)
    }

    /// Refuses arguments that make no distribution. `owner` is what they belong to.
    pub fn check(self, args: [f64; 4], owner: &str) -> Result<()> {
        let (mut fault, names) = (None, self.signature().1);
        let mut refuse = |name: &str, value: f64, expected: &str| {
            fault.get_or_insert_with(|| {
                Error::setting(format!("{owner}'s {name}"), value, expected)
            });
        };
        for (index, (name, value)) in names.iter().zip(args).enumerate() {
            if value.is_nan() || (value.is_infinite() && !self.may_be_infinite(index)) {
                refuse(name, value, "finite");
            }
        }
        self.conditions(args, |name, margin| {
            if margin <= 0.0 || (margin.is_infinite() && self != TruncatedNormal) {
                let hint = if self == LogUniform { ", with both bounds positive" } else { "" };
                refuse(name, margin, &format!("finite and above zero{hint}"));
            }
        });
        if self == Binomial && (args[0] < 0.0 || args[0].fract() != 0.0) {
            refuse("trials", args[0], "a whole number that is not negative");
        }
        fault.map_or(Ok(()), Err)
    }
}
