//! Special functions. Those that densities need are built from arithmetic, so they can be traced.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::real::Real;

pub(super) const HALF_LN_TAU: f64 = 0.918_938_533_204_672_7;
/// Series and continued fractions take about the square root of a shape parameter in terms.
const MAX_TERMS: usize = 200_000;

/// For `x` above zero: Stirling's series, ten steps up the recurrence.
pub(crate) fn ln_gamma<T: Real>(x: T) -> T {
    const SERIES: [f64; 7] = [
        1.0 / 156.0,
        -691.0 / 360_360.0,
        1.0 / 1188.0,
        -1.0 / 1680.0,
        1.0 / 1260.0,
        -1.0 / 360.0,
        1.0 / 12.0,
    ];
    let z = x + 10.0;
    let step = z.recip();
    let square = step * step;
    let series = SERIES[1..].iter().fold(x.lift(SERIES[0]), |sum, &term| sum * square + term);
    // Each factor is divided by `z`, so that the product cannot overflow.
    let product = (1..10).fold(x * step, |product, k| product * (x + f64::from(k)) * step);
    (x + -0.5) * z.ln() - z + series * step - product.ln() + HALF_LN_TAU
}

pub(super) fn ln_beta<T: Real>(a: T, b: T) -> T {
    ln_gamma(a) + ln_gamma(b) - ln_gamma(a + b)
}

/// `ln(1 - exp(x))`, for `x` below zero.
pub(super) fn ln_rest<T: Real>(x: T) -> T {
    (-x.expm1()).ln()
}

/// The logarithm of a standard normal's mass above `z`. Where `1 - erf` would lose its digits,
/// Laplace's continued fraction takes over.
pub(super) fn ln_normal_tail<T: Real>(z: T) -> T {
    const SWITCH: f64 = 3.0;
    let (is_far, switch) = (z + -SWITCH, z.lift(SWITCH));
    let (near, far) = (is_far.pick(switch, z), is_far.pick(z, switch));
    let fraction = (1..=40).rev().fold(far, |rest, k| far + rest.recip() * f64::from(k));
    let outer = far * far * -0.5 - fraction.ln() + -HALF_LN_TAU;
    is_far.pick(outer, (-(near * FRAC_1_SQRT_2).erf()).ln1p() + -LN_2)
}

/// The logarithm of a standard normal's mass between two points.
pub(super) fn ln_normal_mass<T: Real>(low: T, high: T) -> T {
    let side = low + high;
    let [near, far] = [side.pick(low, -high), side.pick(high, -low)].map(ln_normal_tail);
    near + ln_rest(far - near)
}

/// The logarithms of a mass and of the rest.
pub(super) fn with_rest(ln_mass: f64) -> [f64; 2] {
    [ln_mass, if ln_mass < -LN_2 { (-ln_mass.exp()).ln_1p() } else { ln_rest(ln_mass.min(0.0)) }]
}

pub(super) fn swapped([lower, upper]: [f64; 2]) -> [f64; 2] {
    [upper, lower]
}

/// The logarithms of a gamma variable's mass below and above `exp(ln_z)`, at a rate of 1.
pub(super) fn gamma_tails(shape: f64, ln_z: f64) -> [f64; 2] {
    let z = ln_z.exp();
    let front = shape * ln_z - z - ln_gamma(shape);
    if z == f64::INFINITY {
        return [0.0, f64::NEG_INFINITY];
    }
    if z < shape + 1.0 {
        let (mut term, mut sum) = (1.0 / shape, 0.0);
        for n in 1..MAX_TERMS {
            sum += term;
            term *= z / (shape + n as f64);
            if term < 1e-17 * sum {
                break;
            }
        }
        return with_rest(front + sum.ln());
    }
    let fraction = continued(z + 1.0 - shape, |n| [n * (shape - n), z + 2.0 * n + 1.0 - shape]);
    swapped(with_rest(front - fraction.ln()))
}

/// The same for a beta variable, from the logarithms of `x` and of `1 - x`.
pub(super) fn beta_tails(a: f64, b: f64, ln_x: f64, ln_y: f64) -> [f64; 2] {
    let lower = |a: f64, b: f64, ln_x: f64, ln_y: f64| {
        let x = ln_x.exp();
        let fraction = continued(1.0, |n| {
            let m = (n / 2.0).floor();
            let top = if n == 2.0 * m { m * (b - m) } else { -(a + m) * (a + b + m) };
            [top * x / ((a + n - 1.0) * (a + n)), 1.0]
        });
        with_rest(a * ln_x + b * ln_y - ln_beta(a, b) - (a * fraction).ln())
    };
    if ln_x.exp() < (a + 1.0) / (a + b + 2.0) {
        lower(a, b, ln_x, ln_y)
    } else {
        swapped(lower(b, a, ln_y, ln_x))
    }
}

/// `first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `term(n)` is `[an, bn]`.
fn continued(first: f64, term: impl Fn(f64) -> [f64; 2]) -> f64 {
    let not_zero = |x: f64| if x == 0.0 { 1e-300 } else { x };
    let (mut value, mut above, mut below) = (first, first, 0.0);
    for n in 1..MAX_TERMS {
        let [a, b] = term(n as f64);
        (above, below) = (not_zero(b + a / above), 1.0 / not_zero(b + a * below));
        value *= above * below;
        if (above * below - 1.0).abs() < 4e-16 || value.is_nan() {
            break;
        }
    }
    value
}
