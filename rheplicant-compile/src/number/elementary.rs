//! The common elementary functions. Each reduces its argument exactly and sums a Taylor series; all
//! are good to 4 ulp.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::{Integer, Real};

/// Adding this rounds to an integer, and leaves that integer in the low bits.
const ROUND: f64 = 1.5 * (1u64 << 52) as f64;
/// ln 2 in two parts. The first is short, so its product with an exponent is exact.
pub(crate) const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];

/// A polynomial by Horner's rule, in several interleaved chains that need not wait for each other.
#[inline(always)]
pub(crate) fn horner<R: Real, const N: usize>(coefficients: &[f64; N], x: R) -> R {
    let chains = if N > 16 { 4 } else { 2 };
    let step = if N > 16 { (x * x) * (x * x) } else { x * x };
    let mut sums = [x; 4];
    for i in 0..N {
        let k = N - 1 - i;
        let term = R::from(coefficients[k]);
        sums[k % chains] = if i < chains { term } else { sums[k % chains].mul_add(step, term) };
    }
    let upper = if N > 16 { sums[3].mul_add(x, sums[2]).mul_add(x, sums[1]) } else { sums[1] };
    upper.mul_add(x, sums[0])
}

/// `sign^k / (first + k step)!` for each k.
pub(crate) const fn series<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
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

/// `2 / (first + 2 k)` for each k: the series of `2 atanh`.
pub(crate) const fn odd_series<const N: usize>(first: usize) -> [f64; N] {
    let (mut terms, mut k) = ([0.0; N], 0);
    while k < N {
        terms[k] = 2.0 / (first + 2 * k) as f64;
        k += 1;
    }
    terms
}

/// The integer nearest to `x`, as a float and as an integer.
#[inline(always)]
pub(crate) fn nearest<R: Real>(x: R) -> (R, R::Bits) {
    let shifted = x + ROUND;
    (shifted - ROUND, shifted.bits().minus(ROUND.bits()))
}

#[inline(always)]
fn power_of_two<R: Real>(exponent: R::Bits) -> R {
    R::from_bits(exponent.plus(1023i64) << 52)
}

/// `(p, k)` such that `exp(x + tail) = (1 + p) 2^k`, for a tail of about an ulp of `x`.
#[inline(always)]
fn exp_parts<R: Real>(x: R, tail: Option<R>) -> (R, R::Bits) {
    const TERMS: [f64; 12] = series(2, 1, 1.0);
    let (k, exponent) = nearest(x * LOG2_E);
    let r = k.mul_add(R::from(-LN_2[1]), k.mul_add(R::from(-LN_2[0]), x));
    let r = if let Some(tail) = tail { r + tail } else { r };
    ((r * r).mul_add(horner(&TERMS, r), r), exponent)
}

/// `exp(x + tail) 2^shift`, for a shift of 0 or -1.
#[inline(always)]
pub(crate) fn scaled_exp<R: Real>(x: R, tail: Option<R>, shift: i64) -> R {
    let (p, k) = exp_parts(x.within(-746.0, 711.0), tail);
    // Two factors reach the subnormals and infinity, which one exponent field cannot.
    let half = k >> 1;
    (p + 1.0) * power_of_two::<R>(half) * power_of_two::<R>(k.minus(half).plus(shift))
}

#[inline(always)]
pub(crate) fn exp<R: Real>(x: R) -> R {
    scaled_exp(x, None, 0)
}

/// `exp(x) - 1`, for `x` from 0 to 40. Beyond that it stays at its last value.
#[inline(always)]
pub(crate) fn bounded_expm1<R: Real>(x: R) -> R {
    let (p, k) = exp_parts(x.within(0.0, 40.0), None);
    let scale = power_of_two(k);
    p.mul_add(scale, scale - 1.0)
}

#[inline(always)]
pub(crate) fn tanh<R: Real>(x: R) -> R {
    let expm1 = bounded_expm1(x.abs() * 2.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
}

/// `(f, k)` such that `x = (1 + f) 2^k` and `1 + f` is within a factor of the root of 2 from 1, for
/// a positive `x` that is neither subnormal nor infinite.
#[inline(always)]
pub(crate) fn split_normal<R: Real>(x: R) -> (R, R) {
    let exponent = x.bits().minus(FRAC_1_SQRT_2.bits()) >> 52;
    let f = R::from_bits(x.bits().minus(exponent << 52)) - 1.0;
    (f, R::from_bits(exponent.plus(ROUND.bits())) - ROUND)
}

/// As [`split_normal`], for subnormals too.
#[inline(always)]
pub(crate) fn split<R: Real>(x: R) -> (R, R) {
    let subnormal = x.below(f64::MIN_POSITIVE);
    let (f, k) = split_normal(R::pick(subnormal, x * (1u64 << 54) as f64, x));
    (f, R::pick(subnormal, k - 54.0, k))
}

/// The logarithm of a number that has been [`split`].
#[inline(always)]
pub(crate) fn ln_of_parts<R: Real>((f, k): (R, R)) -> R {
    const TERMS: [f64; 10] = odd_series(3);
    // ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    let s = f / (f + 2.0);
    let rest = (s * s).mul_add(horner(&TERMS, s * s), -f);
    k.mul_add(R::from(LN_2[0]), f + s.mul_add(rest, k * LN_2[1]))
}

/// `value` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
pub(crate) fn or_edge_of_ln<R: Real>(x: R, value: R) -> R {
    let edge = R::pick(x.equals(0.0), f64::NEG_INFINITY, R::pick(x.below(0.0), f64::NAN, x));
    R::pick(x.above(0.0) & x.below(f64::INFINITY), value, edge)
}

#[inline(always)]
pub(crate) fn ln<R: Real>(x: R) -> R {
    or_edge_of_ln(x, ln_of_parts(split(x)))
}

#[inline(always)]
pub(crate) fn ln_1p<R: Real>(x: R) -> R {
    let rounded = x + 1.0;
    let lost = (x - (rounded - 1.0)) / rounded;
    ln(rounded) + R::pick(lost.finite(), lost, 0.0)
}

/// `sin(r + quadrant pi / 2)`, for `|r|` up to `pi / 4`.
#[inline(always)]
pub(crate) fn reduced_sine<R: Real>(r: R, quadrant: R::Bits) -> R {
    const SIN: [f64; 8] = series(3, 2, -1.0);
    const COS: [f64; 9] = series(0, 2, -1.0);
    let (sin, cos) = ((-r * r * r).mul_add(horner(&SIN, r * r), r), horner(&COS, r * r));
    // The quadrant's lowest bit picks the function, and its next the sign.
    let is_odd = (quadrant << 63) >> 63;
    let value = sin.bits() ^ ((sin.bits() ^ cos.bits()) & is_odd);
    R::from_bits(value ^ ((quadrant >> 1) << 63))
}

#[inline(always)]
pub(crate) fn sign<R: Real>(x: R) -> R {
    R::pick(x.above(0.0), 1.0, R::pick(x.below(0.0), -1.0, x.abs()))
}
