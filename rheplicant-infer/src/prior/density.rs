//! Each family's density, and its map from a standard coordinate, for any kind of number.
//!
//! A density is that of a reduced variable without location or scale. Both the physical value and
//! the standard coordinate are taken to that variable, so that neither loses digits to the other.

use std::f64::consts::{LN_2, PI};

use super::family::Family::{self, *};
use super::real::Real;
use super::special::{HALF_LN_TAU, ln_beta, ln_gamma, ln_normal_mass, ln_rest};

/// The median of the absolute value of a standard normal.
pub(super) const HALF_NORMAL_MEDIAN: f64 = 0.674_489_750_196_081_7;

fn normal<T: Real>(z: T) -> T {
    z * z * -0.5
}

fn gamma<T: Real>(shape: T, z: T, ln_z: T) -> T {
    (shape + -1.0) * ln_z - z
}

fn beta<T: Real>(a: T, b: T, [ln_x, ln_y]: [T; 2]) -> T {
    (a + -1.0) * ln_x + (b + -1.0) * ln_y
}

fn student<T: Real>(df: T, z: T) -> T {
    (df + 1.0) * (z * z / df).ln1p() * -0.5
}

fn cauchy<T: Real>(z: T) -> T {
    -(z * z).ln1p()
}

/// `count * log`, which is zero for no counts even if the logarithm is infinite.
fn times<T: Real>(count: T, log: T) -> T {
    count.pick(count * log, count.lift(0.0))
}

/// The logarithm of a gamma variable, and its slope. At zero it is at its peak, with unit curvature.
pub(crate) fn gamma_coordinate<T: Real>(u: T, shape: T) -> [T; 2] {
    let width = shape.sqrt().recip();
    [shape.ln() + u * width, width]
}

/// Likewise through the logit of a beta variable: the logarithms of it and of 1 less it, and the slope.
pub(super) fn beta_coordinate<T: Real>(u: T, a: T, b: T) -> ([T; 2], T) {
    let width = (a.recip() + b.recip()).sqrt();
    let logit = (a / b).ln() + u * width;
    ([-(-logit).softplus(), -logit.softplus()], width)
}

/// The part of a standard normal that is kept.
pub(super) struct Window<T> {
    pub bounds: [T; 2],
    /// The point of it that is nearest to zero, and the distance over which the density falls there.
    centre: T,
    width: T,
}

impl<T: Real> Window<T> {
    pub fn new([mean, sd, low, high]: [T; 4]) -> Self {
        // An infinite bound would make every derivative NaN.
        let limit =
            |x: T, most: f64| (x.abs() + -most).pick(x.pick(x.lift(most), x.lift(-most)), x);
        let bounds @ [low, high] = [low, high].map(|x| limit((limit(x, 1e150) - mean) / sd, 1e8));
        let centre = low.pick(low, (-high).pick(high, low.lift(0.0)));
        Self { bounds, centre, width: (centre.abs() + 1.0).recip() }
    }

    fn ends(&self) -> [T; 2] {
        self.bounds.map(|bound| (bound - self.centre) / self.width)
    }

    /// A soft clamp, so that a distant bound changes nothing. Also gives the log of its slope.
    pub fn place(&self, u: T) -> [T; 2] {
        let [low, high] = self.ends();
        let [below, above] = [(low - u).softplus(), (u - high).softplus()];
        let slope = self.width.ln() - below - above + ln_rest(low - high);
        [self.centre + self.width * (u + below - above), slope]
    }

    fn standard(&self, z: T) -> T {
        let ([low, high], v) = (self.ends(), (z - self.centre) / self.width);
        v + ln_rest(low - v) - ln_rest(v - high)
    }
}

impl Family {
    /// What normalises both `kernel` and `place`.
    #[inline(always)]
    pub fn constant<T: Real>(self, args @ [a, b, ..]: [T; 4]) -> T {
        match self {
            Normal | LogNormal => a.lift(-HALF_LN_TAU),
            HalfNormal => a.lift(LN_2 - HALF_LN_TAU),
            TruncatedNormal => {
                let [low, high] = Window::new(args).bounds;
                -ln_normal_mass(low, high) + -HALF_LN_TAU
            }
            Gamma | InverseGamma => -ln_gamma(a),
            Beta => -ln_beta(a, b),
            StudentT => ln_gamma((a + 1.0) * 0.5) - ln_gamma(a * 0.5) - (a * PI).ln() * 0.5,
            Cauchy => a.lift(-PI.ln()),
            HalfCauchy => a.lift(LN_2 - PI.ln()),
            Laplace => a.lift(-LN_2),
            _ => a.lift(0.0),
        }
    }

    /// The log density of `x`, which must lie in the support, less the constant.
    #[inline(always)]
    pub fn kernel<T: Real>(self, x: T, [a, b, c, _]: [T; 4]) -> T {
        let ln_factorial = |count: T| ln_gamma(count + 1.0);
        match self {
            Normal | TruncatedNormal => normal((x - a) / b) - b.ln(),
            LogNormal => normal((x.ln() - a) / b) - (b * x).ln(),
            HalfNormal => normal(x / a) - a.ln(),
            Exponential => a.ln() - a * x,
            Uniform => -(b - a).ln(),
            LogUniform => -(x * (b / a).ln()).ln(),
            Gamma => gamma(a, b * x, (b * x).ln()) + b.ln(),
            InverseGamma => gamma(a, b / x, (b / x).ln()) + b.ln() - x.ln() * 2.0,
            Beta => beta(a, b, [x.ln(), (-x).ln1p()]),
            StudentT => student(a, (x - b) / c) - c.ln(),
            Cauchy => cauchy((x - a) / b) - b.ln(),
            HalfCauchy => cauchy(x / a) - a.ln(),
            Laplace => -((x - a) / b).abs() - b.ln(),
            Flat { .. } => x.lift(0.0),
            Poisson => times(x, a.ln()) - a - ln_factorial(x),
            BernoulliLogit => -((x * -2.0 + 1.0) * a).softplus(),
            Binomial => {
                let ways = ln_factorial(a) - ln_factorial(x) - ln_factorial(a - x);
                ways + times(x, b.ln()) + times(a - x, (-b).ln1p())
            }
            NegativeBinomial => {
                let ways = ln_gamma(x + b) - ln_gamma(b) - ln_factorial(x);
                ways - b * (a / b).ln1p() - times(x, (b / a).ln1p())
            }
        }
    }

    /// The value at the standard coordinate `u`, which it rises with, and the log density of `u`
    /// less the constant.
    #[inline(always)]
    pub fn place<T: Real>(self, u: T, args @ [a, b, c, _]: [T; 4]) -> [T; 2] {
        let logistic = || {
            let tail = (-u).softplus();
            [(-tail).exp(), tail * -2.0 - u]
        };
        match self {
            Normal => [a + b * u, normal(u)],
            LogNormal => [(a + b * u).exp(), normal(u)],
            HalfNormal => {
                let z = u.exp() * HALF_NORMAL_MEDIAN;
                [a * z, normal(z) + u + HALF_NORMAL_MEDIAN.ln()]
            }
            TruncatedNormal => {
                let [z, slope] = Window::new(args).place(u);
                [a + b * z, normal(z) + slope]
            }
            Exponential => {
                let z = u.exp() * LN_2;
                [z / a, u - z + LN_2.ln()]
            }
            Uniform | Flat { low: true, high: true } => {
                let [share, density] = logistic();
                let density = if self == Uniform { density } else { density + (b - a).ln() };
                [a + (b - a) * share, density]
            }
            LogUniform => {
                let [share, density] = logistic();
                [a * ((b / a).ln() * share).exp(), density]
            }
            Gamma | InverseGamma => {
                let [ln_z, width] = gamma_coordinate(if self == Gamma { u } else { -u }, a);
                let z = ln_z.exp();
                [if self == Gamma { z / b } else { b / z }, gamma(a, z, ln_z) + ln_z + width.ln()]
            }
            Beta => {
                let (logs @ [ln_x, ln_y], width) = beta_coordinate(u, a, b);
                [ln_x.exp(), beta(a, b, logs) + ln_x + ln_y + width.ln()]
            }
            // The hyperbolic sine turns tails that fall as a power into exponential ones.
            StudentT => {
                let z = u.sinh();
                [b + c * z, student(a, z) - cauchy(z) * 0.5]
            }
            Cauchy => {
                let z = u.sinh();
                [a + b * z, cauchy(z) * 0.5]
            }
            HalfCauchy => {
                let z = u.exp();
                [a * z, cauchy(z) + u]
            }
            Laplace => [a + b * u, -u.abs()],
            Flat { low: true, .. } => [a + u.exp(), u],
            Flat { high: true, .. } => [b - (-u).exp(), -u],
            Flat { .. } | Poisson | BernoulliLogit | Binomial | NegativeBinomial => {
                [u, u.lift(0.0)]
            }
        }
    }

    /// The inverse of `place`. It is not finite outside the support, or on its edge.
    pub fn standard<T: Real>(self, x: T, args @ [a, b, c, _]: [T; 4]) -> T {
        match self {
            Normal | Laplace => (x - a) / b,
            LogNormal => (x.ln() - a) / b,
            HalfNormal => (x / (a * HALF_NORMAL_MEDIAN)).ln(),
            TruncatedNormal => Window::new(args).standard((x - a) / b),
            Exponential => (x * a * LN_2.recip()).ln(),
            Uniform | Flat { low: true, high: true } => ((x - a) / (b - x)).ln(),
            LogUniform => ((x / a).ln() / (b / x).ln()).ln(),
            Gamma => (b * x / a).ln() * a.sqrt(),
            InverseGamma => (a * x / b).ln() * a.sqrt(),
            Beta => (x * b / ((-x + 1.0) * a)).ln() / beta_coordinate(x, a, b).1,
            StudentT => ((x - b) / c).asinh(),
            Cauchy => ((x - a) / b).asinh(),
            HalfCauchy => (x / a).ln(),
            Flat { low: true, .. } => (x - a).ln(),
            Flat { high: true, .. } => -(b - x).ln(),
            Flat { .. } | Poisson | BernoulliLogit | Binomial | NegativeBinomial => x,
        }
    }
}
