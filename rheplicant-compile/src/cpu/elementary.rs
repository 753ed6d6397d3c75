//! Elementary functions without branches or calls, so that loops over them vectorise.
//!
//! Each reduces its argument exactly and sums a Taylor series; all are good to 4 ulp.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

/// Adding this rounds to an integer, and leaves that integer in the low bits.
const ROUND: f64 = 1.5 * (1u64 << 52) as f64;
/// What `LN_2` leaves out of ln 2.
const LN_2_REST: f64 = 2.3190468138462996e-17;
/// What `FRAC_PI_2` leaves out of pi / 2, in two parts.
const FRAC_PI_2_REST: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];
/// The largest argument that [`sine`] reduces accurately.
pub(super) const SINE_LIMIT: f64 = 1e9;

/// A polynomial by Horner's rule, in several interleaved chains that need not wait for each other.
#[inline(always)]
pub(super) fn horner<const N: usize>(coefficients: &[f64; N], x: f64) -> f64 {
    let chains = if N > 16 { 4 } else { 2 };
    let step = if N > 16 { (x * x) * (x * x) } else { x * x };
    let mut sums = [0.0; 4];
    for i in 0..N {
        let k = N - 1 - i;
        sums[k % chains] = if i < chains {
            coefficients[k]
        } else {
            sums[k % chains].mul_add(step, coefficients[k])
        };
    }
    let upper = if N > 16 { sums[3].mul_add(x, sums[2]).mul_add(x, sums[1]) } else { sums[1] };
    upper.mul_add(x, sums[0])
}

/// `sign^k / (first + k step)!` for each k.
const fn series<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let (mut k, mut n, mut factorial, mut signed) = (0, 0, 1.0, 1.0);
    while k < N {
        while n < first + k * step {
            n += 1;
            factorial *= n as f64;
        }
        terms[k] = signed / factorial;
        signed *= sign;
        k += 1;
    }
    terms
}

/// The integer nearest to `x`, as a float and as an integer.
#[inline(always)]
fn nearest(x: f64) -> (f64, i64) {
    let shifted = x + ROUND;
    (shifted - ROUND, shifted.to_bits().wrapping_sub(ROUND.to_bits()) as i64)
}

#[inline(always)]
fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

/// `(p, k)` such that `exp(x) = (1 + p) 2^k`.
#[inline(always)]
fn exp_parts(x: f64) -> (f64, i64) {
    const TERMS: [f64; 12] = series(2, 1, 1.0);
    let (k, exponent) = nearest(x * LOG2_E);
    let r = k.mul_add(-LN_2_REST, k.mul_add(-LN_2, x));
    ((r * r).mul_add(horner(&TERMS, r), r), exponent)
}

#[inline(always)]
pub(super) fn exp(x: f64) -> f64 {
    let (p, k) = exp_parts(x.clamp(-746.0, 710.0));
    // Two factors reach the subnormals and infinity, which one exponent field cannot.
    let half = k >> 1;
    (1.0 + p) * power_of_two(half) * power_of_two(k.wrapping_sub(half))
}

#[inline(always)]
pub(super) fn tanh(x: f64) -> f64 {
    let (p, k) = exp_parts((2.0 * x.abs()).clamp(0.0, 40.0));
    let scale = power_of_two(k);
    let expm1 = p.mul_add(scale, scale - 1.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
}

#[inline(always)]
pub(super) fn ln(x: f64) -> f64 {
    let subnormal = x < f64::MIN_POSITIVE;
    let (scaled, shift) = if subnormal { (x * power_of_two(54), 54) } else { (x, 0) };
    let value = ln_normal(scaled, shift);
    let edge = if x < 0.0 { f64::NAN } else { x };
    let edge = if x == 0.0 { f64::NEG_INFINITY } else { edge };
    if (x > 0.0) & (x < f64::INFINITY) { value } else { edge }
}

/// `ln(x / 2^shift)`, for a positive `x` that is neither subnormal nor infinite.
#[inline(always)]
pub(super) fn ln_normal(x: f64, shift: i64) -> f64 {
    const TERMS: [f64; 10] = {
        let (mut terms, mut k) = ([0.0; 10], 0);
        while k < terms.len() {
            terms[k] = 2.0 / (2 * k + 3) as f64;
            k += 1;
        }
        terms
    };
    let bits = x.to_bits() as i64;
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i64) >> 52;
    let f = f64::from_bits(bits.wrapping_sub(exponent << 52) as u64) - 1.0;
    let k = f64::from_bits(ROUND.to_bits().wrapping_add_signed(exponent - shift)) - ROUND;
    // ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    let s = f / (2.0 + f);
    let rest = (s * s).mul_add(horner(&TERMS, s * s), -f);
    k.mul_add(LN_2, f + s.mul_add(rest, k * LN_2_REST))
}

#[inline(always)]
pub(super) fn ln_1p(x: f64) -> f64 {
    let rounded = 1.0 + x;
    let lost = (x - (rounded - 1.0)) / rounded;
    ln(rounded) + if lost.is_finite() { lost } else { 0.0 }
}

/// `sin(x + quarter_turns pi / 2)`, for `|x|` up to [`SINE_LIMIT`].
#[inline(always)]
pub(super) fn sine(x: f64, quarter_turns: i64) -> f64 {
    const SIN: [f64; 8] = series(3, 2, -1.0);
    const COS: [f64; 9] = series(0, 2, -1.0);
    let (k, quadrant) = nearest(x * FRAC_2_PI);
    let r = k.mul_add(-FRAC_PI_2, x);
    let r = k.mul_add(-FRAC_PI_2_REST[1], k.mul_add(-FRAC_PI_2_REST[0], r));
    let (sin, cos) = ((-r * r * r).mul_add(horner(&SIN, r * r), r), horner(&COS, r * r));
    let quadrant = quadrant.wrapping_add(quarter_turns);
    let value = if quadrant & 1 == 0 { sin } else { cos };
    if quadrant & 2 == 0 { value } else { -value }
}
