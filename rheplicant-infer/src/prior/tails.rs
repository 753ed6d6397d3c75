//! Cumulative distributions, quantiles and draws, on the host.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, SQRT_2};

use rheplicant::Stream;
use statrs::function::erf::{erf_inv, erfc_inv};

use super::density::{HALF_NORMAL_MEDIAN, Window, beta_coordinate, gamma_coordinate};
use super::family::Family::{self, *};
use super::real::Real;
use super::special::*;

/// A uniform draw that is neither 0 nor 1.
pub(crate) fn open_uniform(stream: &mut Stream) -> f64 {
    stream.uniform() + f64::EPSILON / 2.0
}

impl Family {
    /// The logarithms of the mass up to a standard coordinate or a count, and of the mass above it.
    pub fn tails(self, u: f64, args @ [a, b, ..]: [f64; 4]) -> [f64; 2] {
        let symmetric =
            |beyond| if u < 0.0 { with_rest(beyond) } else { swapped(with_rest(beyond)) };
        match self {
            Normal | LogNormal | Flat { .. } => symmetric(ln_normal_tail(u.abs())),
            HalfNormal => {
                let z = u.exp() * HALF_NORMAL_MEDIAN;
                [libm::erf(z * FRAC_1_SQRT_2).ln(), LN_2 + ln_normal_tail(z)]
            }
            TruncatedNormal => {
                let window = Window::new(args);
                let [low, high] = window.bounds;
                let (z, whole) = (window.place(u)[0].max(low).min(high), ln_normal_mass(low, high));
                [ln_normal_mass(low, z) - whole, ln_normal_mass(z, high) - whole]
            }
            Exponential => swapped(with_rest(-LN_2 * u.exp())),
            Uniform | LogUniform => [-(-u).softplus(), -u.softplus()],
            Gamma => gamma_tails(a, gamma_coordinate(u, a)[0]),
            InverseGamma => swapped(gamma_tails(a, gamma_coordinate(-u, a)[0])),
            Beta => {
                let [ln_x, ln_y] = beta_coordinate(u, a, b).0;
                beta_tails(a, b, ln_x, ln_y)
            }
            StudentT => {
                let ratio = 2.0 * u.sinh().abs().ln() - a.ln();
                symmetric(
                    beta_tails(a / 2.0, 0.5, -ratio.softplus(), -(-ratio).softplus())[0] - LN_2,
                )
            }
            Cauchy | HalfCauchy => symmetric((FRAC_2_PI * (-u.abs()).exp().atan()).ln()),
            Laplace => symmetric(-u.abs() - LN_2),
            Poisson => swapped(gamma_tails(u + 1.0, a.ln())),
            BernoulliLogit => [-a.softplus(), -(-a).softplus()],
            Binomial => beta_tails(a - u, u + 1.0, (-b).ln_1p(), b.ln()),
            NegativeBinomial => beta_tails(b, u + 1.0, -(a / b).ln_1p(), -(b / a).ln_1p()),
        }
    }

    /// The standard coordinate below which a continuous family has the mass `level`. A flat prior
    /// has no quantiles, and gets those of a standard normal.
    pub fn quantile(self, level: f64, args: [f64; 4]) -> f64 {
        let symmetric = |lower: fn(f64) -> f64| {
            if level < 0.5 { lower(level) } else { -lower(1.0 - level) }
        };
        match self {
            _ if !(0.0..=1.0).contains(&level) => f64::NAN,
            Normal | LogNormal | Flat { .. } => -SQRT_2 * erfc_inv(2.0 * level),
            HalfNormal => (SQRT_2 * erf_inv(level) / HALF_NORMAL_MEDIAN).ln(),
            Exponential => (-(-level).ln_1p() / LN_2).ln(),
            Uniform | LogUniform => (level / (1.0 - level)).ln(),
            Cauchy | HalfCauchy => symmetric(|level| (FRAC_PI_2 * level).tan().ln()),
            Laplace => symmetric(|level| (2.0 * level).ln()),
            _ if level == 0.0 || level == 1.0 => (level - 0.5) * f64::INFINITY,
            _ => self.solve(level, args),
        }
    }

    /// Newton's method on the logarithm of the nearer tail, kept inside a shrinking bracket.
    fn solve(self, level: f64, args: [f64; 4]) -> f64 {
        let (side, goal) = if level < 0.5 { (0, level.ln()) } else { (1, (-level).ln_1p()) };
        let (mut u, constant) = (Normal.quantile(level, args), self.constant(args));
        let [mut low, mut high] = [f64::NEG_INFINITY, f64::INFINITY];
        let mut last = f64::INFINITY;
        for _ in 0..200 {
            let tail = self.tails(u, args)[side];
            let excess = [tail - goal, goal - tail][side];
            *(if excess > 0.0 { &mut high } else { &mut low }) = u;
            let step = -excess * (tail - self.place(u, args)[1] - constant).exp();
            // The next step would be about the square of this one.
            if step.abs() < 1e-9 || high - low < 1e-13 * (1.0 + u.abs()) {
                return (u + step).max(low).min(high);
            }
            let (reach, is_bracketed) = (2.0 + 2.0 * u.abs(), (high - low).is_finite());
            let is_useful = low < u + step && u + step < high && step.abs() < 0.5 * last;
            let next = match (is_bracketed, is_useful) {
                (true, true) => u + step,
                (true, false) => 0.5 * (low + high),
                (false, _) => u + step.abs().min(reach).copysign(-excess),
            };
            (last, u) = ((next - u).abs(), next);
        }
        u
    }

    /// A standard coordinate drawn from a continuous family.
    pub fn draw(self, stream: &mut Stream, args: [f64; 4]) -> f64 {
        match self {
            Normal | LogNormal | Flat { .. } => stream.normal(),
            HalfNormal => (stream.normal().abs() / HALF_NORMAL_MEDIAN).ln(),
            Exponential => (-open_uniform(stream).ln() / LN_2).ln(),
            Uniform | LogUniform => (open_uniform(stream).recip() - 1.0).ln(),
            _ => self.quantile(open_uniform(stream), args),
        }
    }
}
