//! Every element-wise operation in float64 arithmetic, since Vulkan has no float64 `sin`, `exp`,
//! `log` or `pow`. These are the functions that the CPU takes from its maths library.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::code::{Cell, Var, look_up, unless, when};
use crate::number::Real;
use crate::number::elementary::{
    LN_2, bounded_expm1, exp, horner, ln, ln_1p, nearest, odd_series, or_edge_of_ln, reduced_sine,
    scaled_exp, series, sign, split, tanh,
};
use crate::number::random::{
    EDGE, central_quantile, quantile_arguments, tail_quantile, threefry, unit,
};
use crate::program::{Binary, Draw, Indices, Unary};

type R = Var<f64>;

/// Past this, `x^2` and `x^2 + 1` are the same number.
const HUGE: f64 = (1u64 << 28) as f64;

pub(super) fn unary(op: Unary, x: R) -> R {
    let a = x.abs();
    match op {
        Unary::Hold => x,
        Unary::Abs => a,
        Unary::Sign => sign(x),
        Unary::Floor => floor(x),
        Unary::Ceil => -floor(-x),
        Unary::Round => round(x),
        Unary::Trunc => floor(a).copysign(x),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => exp(x),
        Unary::Ln => ln(x),
        Unary::Ln1p => ln_1p(x),
        Unary::Erf => erf(x),
        Unary::Sin | Unary::Cos | Unary::Tan => {
            let (r, quadrant) = quarter_turns(x);
            let sine = |more: i64| reduced_sine(r, quadrant + more);
            if op == Unary::Tan { sine(0) / sine(1) } else { sine((op == Unary::Cos).into()) }
        }
        Unary::Sinh => {
            let expm1 = bounded_expm1(a);
            let near = (expm1 + expm1 / (expm1 + 1.0)) * 0.5;
            unless(a.above(30.0), near, || scaled_exp(a, None, -1)).copysign(x)
        }
        Unary::Cosh => {
            let half = scaled_exp(a, None, -1);
            half + R::from(0.25) / half
        }
        Unary::Tanh => tanh(x),
        Unary::Asin => atan2(x, ((-x + 1.0) * (x + 1.0)).sqrt()),
        Unary::Acos => atan2(((-x + 1.0) * (x + 1.0)).sqrt(), x),
        Unary::Atan => atan2(x, 1.0.into()),
        Unary::Asinh => inverse_hyperbolic(a, a + a * a / ((a * a + 1.0).sqrt() + 1.0)).copysign(x),
        Unary::Acosh => {
            let t = R::pick(x.below(1.0), f64::NAN, x - 1.0);
            inverse_hyperbolic(x, t + (t * (t + 2.0)).sqrt())
        }
        Unary::Atanh => (ln_1p(a * 2.0 / (-a + 1.0)) * 0.5).copysign(x),
    }
}

pub(super) fn binary(op: Binary, a: R, b: R) -> R {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        // CubeCL and some drivers take `0 x` and `0 / x` to be zero for any `x`.
        Binary::Mul if a.is_zero() || b.is_zero() => R::pick((a + b).finite(), a * b, f64::NAN),
        Binary::Mul => a * b,
        Binary::Div if a.is_zero() => R::pick(b.abs().above(0.0), a / b, f64::NAN),
        Binary::Div => a / b,
        Binary::Pow => pow(a, b),
        Binary::Atan2 => atan2(a, b),
    }
}

/// The draw numbered `counter` of a key.
pub(super) fn random(draw: Draw, key: [Var<u32>; 2], counter: Var<u32>) -> R {
    let uniform = unit(threefry(key, [0u32.into(), counter]).map(Var::convert));
    if draw == Draw::Uniform {
        return uniform;
    }
    let (x, w) = quantile_arguments(uniform);
    unless(!w.below(EDGE), central_quantile(x, w), || tail_quantile(x, w))
}

/// To the nearest integer, and to the even one in a tie. A driver's own may break ties either way.
fn round(x: R) -> R {
    const WHOLE: f64 = (1u64 << 52) as f64;
    R::pick(x.abs().below(WHOLE), (x.abs() + WHOLE - WHOLE).copysign(x), x)
}

fn floor(x: R) -> R {
    let rounded = round(x);
    R::pick(rounded.above(x), rounded - 1.0, rounded)
}

/// `ln(1 + excess)`, which is `ln(2 x)` for a huge `x`.
fn inverse_hyperbolic(x: R, excess: R) -> R {
    let huge = x.above(HUGE);
    ln_1p(R::pick(huge, x - 1.0, excess)) + R::pick(huge, std::f64::consts::LN_2, 0.0)
}

/// `(r, quadrant)` such that `x = r + quadrant pi / 2` but for whole turns, with `|r| <= pi / 4`.
fn quarter_turns(x: R) -> (R, Var<i64>) {
    /// pi / 2 in parts of 33 bits, whose products with 20 bits are exact (Cody & Waite 1980).
    const PARTS: [f64; 4] =
        [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];
    let (k, quadrant) = nearest(x * FRAC_2_PI);
    let r = PARTS.iter().fold(x, |r, &part| k.mul_add((-part).into(), r));
    let (r, quadrant) = (Cell::new(r), Cell::new(quadrant));
    when(x.abs().above((1 << 20) as f64) & x.finite(), || {
        let (fraction, turns) = many_quarter_turns(x.abs());
        r.set(fraction * R::from(FRAC_PI_2).copysign(x));
        quadrant.set(x.below(0.0).pick(turns * -1i64, turns));
    });
    (r.get(), quadrant.get())
}

/// A large `x` in quarter turns, less whole turns, as a fraction and an integer. It is multiplied,
/// in integers, by just those digits of 2 / pi that matter at its exponent (Payne & Hanek 1983).
fn many_quarter_turns(x: R) -> (R, Var<i64>) {
    const BITS: u32 = 28;
    const MASK: u32 = (1 << BITS) - 1;
    const LEN: usize = 7;
    /// 2 / pi in digits of 28 bits, after two zeros.
    const DIGITS: [usize; 45] = [
        0, 0, 0xa2f9836, 0xe4e4415, 0x29fc275, 0x7d1f534, 0xddc0db6, 0x295993c, 0x439041f,
        0xe5163ab, 0xdebbc56, 0x1b7246e, 0x3a424dd, 0x2e00649, 0x2eea09d, 0x1921cfe, 0x1deb1cb,
        0x129a73e, 0xe88235f, 0x52ebb44, 0x84e99c7, 0x026b45f, 0x7e41399, 0x1d63983, 0x5339f49,
        0xc845f8b, 0xbdf9283, 0xb1ff897, 0xffde059, 0x80fef2f, 0x118b5a0, 0xa6d1f6d, 0x367ecf2,
        0x7cb09b7, 0x4f463f6, 0x69e5fea, 0x2d7527b, 0xac7ebe5, 0xf17b3d0, 0x739f78a, 0x5292ea6,
        0xbfb5fb1, 0x1f8d5d0, 0x8560330, 0x46fc7b6,
    ];
    let (table, mask) = (Indices::from(DIGITS), i64::from(MASK));
    let first_bit = (x.bits() >> 52).convert::<u32>() - 1021u32;
    let digits: Vec<_> = (0..=LEN).map(|k| look_up(&table, first_bit / BITS + k)).collect();
    let shift = first_bit % BITS;
    let window = |k: usize| {
        (((digits[k] << shift) | (digits[k + 1] >> (Var::from(BITS) - shift))) & MASK)
            .convert::<i64>()
    };
    let mantissa = (x.bits() & ((1i64 << 52) - 1)) | (1i64 << 52);
    let (mut product, mut carry) = ([Var::from(0i64); LEN], Var::from(0i64));
    for k in (0..LEN).rev() {
        let digit = window(k);
        let sum = carry + digit * (mantissa & mask);
        (product[k], carry) = (sum & mask, (sum >> BITS) + digit * (mantissa >> BITS));
    }
    // The top two bits count quarter turns. Summed from the top, the rest cancel exactly.
    let turns = (product[0] + (1i64 << (BITS - 3))) >> (BITS - 2);
    product[0] = product[0] - (turns << (BITS - 2));
    let weights = (1..).map(|k| 4.0 * 0.5f64.powi(k * BITS as i32));
    let terms = product.iter().zip(weights).map(|(digit, weight)| digit.convert::<f64>() * weight);
    (terms.fold(0.0.into(), |sum: R, term| sum + term), turns)
}

fn atan2(y: R, x: R) -> R {
    /// `(atan(t) / t - 1) / t^2` in powers of `t^2 - 1/2`: a Chebyshev interpolant on [0, 1].
    const ATAN: [f64; 21] = [
        -0.2591604972657936,
        0.110814825130714,
        -0.054814840604563056,
        0.02913586264525756,
        -0.016172974902378685,
        0.009243096221859272,
        -0.005394792619772752,
        0.0031991752672063966,
        -0.001920941940859175,
        0.001165063595478422,
        -0.0007124850837711094,
        0.00043878395169742724,
        -0.00027179651093434934,
        0.00016887578989417193,
        -0.0001055985118312967,
        6.804539686227795e-05,
        -4.287944162176476e-05,
        2.151934283618498e-05,
        -1.360264954056166e-05,
        1.8547431139255272e-05,
        -1.1832505417555692e-05,
    ];
    /// What `FRAC_PI_2` leaves out of pi / 2.
    const REST: f64 = 6.123233995736766e-17;
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.above(run);
    let ratio = steep.pick(run, rise) / steep.pick(rise, run);
    let t = R::pick(rise.equals(run), R::pick(rise.equals(0.0), 0.0, 1.0), ratio);
    let angle = (t * t * t).mul_add(horner(&ATAN, t * t - 0.5), t);
    let angle = steep.pick(-(angle - REST) + FRAC_PI_2, angle);
    let leftward = R::from(1.0).copysign(x).below(0.0);
    leftward.pick(-(angle - 2.0 * REST) + PI, angle).copysign(y)
}

fn erf(x: R) -> R {
    /// `erfc(x) exp(x^2)` in powers of `(x - 3) / (x + 3)`: a Chebyshev interpolant on [1, 6].
    const ERFC: [f64; 15] = [
        0.17900115118138996,
        -0.32623356004303716,
        0.24560380171233195,
        -0.15011593650078744,
        0.07166583719774874,
        -0.024392499318273194,
        0.004269136347508256,
        0.0007077464443901538,
        -0.0005970623517093284,
        4.525472635483354e-05,
        6.406182073530546e-05,
        -1.284889451252353e-05,
        -8.008021319412685e-06,
        2.023603179641757e-06,
        1.2801900862962662e-06,
    ];
    let mut taylor: [f64; 19] = series(0, 1, -1.0);
    (0..)
        .zip(&mut taylor)
        .for_each(|(k, term)| *term *= std::f64::consts::FRAC_2_SQRT_PI / f64::from(2 * k + 1));
    // The first term less 1, to full precision.
    taylor[0] = 0.1283791670955126;
    let near = x.mul_add(horner(&taylor, x * x), x);
    unless(x.abs().above(1.0), near, || {
        let a = x.abs().within(1.0, 6.0);
        (-(exp(-(a * a)) * horner(&ERFC, (a - 3.0) / (a + 3.0))) + 1.0).copysign(x)
    })
}

/// A number of about twice the precision, as the sum of a large part and a small one.
#[derive(Clone, Copy)]
struct Pair(R, R);

impl Pair {
    /// The sum of two numbers, of which the first is the larger or zero.
    fn sum(a: R, b: R) -> Self {
        let sum = a + b;
        Self(sum, b - (sum - a))
    }

    /// By halves of the factors, whose products are exact (Dekker 1971).
    fn product(a: R, b: R) -> Self {
        let [Self(a0, a1), Self(b0, b1)] = [a, b].map(|x| {
            let high = R::from_bits(x.bits() & (-1i64 << 27));
            Self(high, x - high)
        });
        let product = a * b;
        Self(product, a1.mul_add(b1, a1.mul_add(b0, a0.mul_add(b1, a0.mul_add(b0, -product)))))
    }

    fn times(self, other: Self) -> Self {
        let Self(high, low) = Self::product(self.0, other.0);
        Self(high, self.0.mul_add(other.1, self.1.mul_add(other.0, low)))
    }

    /// Plus a smaller pair.
    fn plus(self, other: Self) -> Self {
        let Self(high, low) = Self::sum(self.0, other.0);
        Self::sum(high, low + (self.1 + other.1))
    }
}

/// The logarithm to 64 bits, since a power multiplies its error by up to 745.
fn long_ln(x: R) -> Pair {
    const TERMS: [f64; 11] = odd_series(5);
    const TWO_THIRDS_REST: f64 = 3.700743415417188e-17;
    let (f, k) = split(x);
    let divisor = Pair::sum(2.0.into(), f);
    let high = f / divisor.0;
    let back = Pair::product(high, divisor.0);
    let s = Pair(high, (f - back.0 - back.1 - high * divisor.1) / divisor.0);
    let square = s.times(s);
    let later = square.0.mul_add(horner(&TERMS, square.0), TWO_THIRDS_REST.into());
    let rest = square.times(s).times(Pair::sum((2.0 / 3.0).into(), later));
    Pair(k * LN_2[0], k * LN_2[1]).plus(Pair(s.0 * 2.0, s.1 * 2.0).plus(rest))
}

/// With the special cases of C99.
fn pow(x: R, y: R) -> R {
    let (a, log) = (x.abs(), long_ln(x.abs()));
    let exponent = or_edge_of_ln(a, log.0) * y;
    let tail = log.1.mul_add(y, Pair::product(log.0, y).1);
    let size = scaled_exp(exponent, Some(R::pick(exponent.abs().below(1e3), tail, 0.0)), 0);
    let size =
        R::pick(y.equals(0.0) | x.equals(1.0) | (a.equals(1.0) & y.abs().above(0.0)), 1.0, size);
    let (whole, even) = (round(y).equals(y), round(y * 0.5).equals(y * 0.5));
    let signed = (whole & !even).pick(size.copysign(x), size);
    R::pick(x.below(0.0) & x.finite() & !whole, f64::NAN, signed)
}
