//! Random bits, and the uniform and normal numbers made from them.

use super::elementary::{horner, ln_of_parts, split_normal};
use super::{Integer, Real};

/// The high and the low word.
#[inline(always)]
pub(crate) fn halves(value: u64) -> [u32; 2] {
    [(value >> 32) as u32, value as u32]
}

#[inline(always)]
pub(crate) fn threefry<W: Integer<u32>>(key: [W; 2], [high, low]: [W; 2]) -> [W; 2] {
    const EVEN: [u32; 4] = [13, 15, 26, 6];
    const ODD: [u32; 4] = [17, 29, 16, 24];
    let parity = key[0] ^ key[1] ^ W::from(0x1BD1_1BDA);
    let x = [high.plus(key[0]), low.plus(key[1])];
    let x = four_rounds(x, EVEN, [key[1], parity], 1);
    let x = four_rounds(x, ODD, [parity, key[0]], 2);
    let x = four_rounds(x, EVEN, key, 3);
    let x = four_rounds(x, ODD, [key[1], parity], 4);
    four_rounds(x, EVEN, [parity, key[0]], 5)
}

#[inline(always)]
fn four_rounds<W: Integer<u32>>(
    [mut a, mut b]: [W; 2],
    turns: [u32; 4],
    key: [W; 2],
    n: u32,
) -> [W; 2] {
    for turn in turns {
        a = a.plus(b);
        b = ((b << turn) | (b >> (32 - turn))) ^ a;
    }
    [a.plus(key[0]), b.plus(key[1].plus(n))]
}

/// The key reached by taking these children of `key` in turn.
pub(crate) fn descend<W: Integer<u32>>(key: [W; 2], path: &[u64]) -> [W; 2] {
    path.iter().fold(key, |key, &child| threefry(key, halves(child).map(W::from)))
}

/// The top 52 bits of two words, as a fraction in [0, 1).
#[inline(always)]
pub(crate) fn unit<R: Real>([high, low]: [R::Bits; 2]) -> R {
    R::from_bits((high << 20) | (low >> 12) | 1f64.bits().into()) - 1.0
}

/// Where `w` passes from the centre of the normal distribution to its tails.
pub(crate) const EDGE: f64 = 6.25;

/// `sqrt(2) erfinv(x) / x` in powers of `w - 3.125`, where `w = -ln(1 - x^2)` is under 6.25:
/// a Chebyshev interpolant, good to 1e-17.
const CENTRAL: [f64; 25] = [
    2.338620710026593,
    0.3396349587011389,
    -0.008532899177267343,
    -0.001047511569485617,
    0.00026408204954061674,
    -1.9632852863696442e-05,
    -1.931065027529881e-06,
    5.988894861277318e-07,
    -4.111174160550445e-08,
    -5.8161801676714855e-09,
    1.4866543569083624e-09,
    -7.65698113492015e-11,
    -1.8354802577559388e-11,
    3.7201267209535326e-12,
    -1.1415427137390895e-13,
    -5.659687073061811e-14,
    9.222558296724625e-15,
    -5.57226748086415e-17,
    -1.7275519790527177e-16,
    2.1935565352484576e-17,
    8.591419094975e-19,
    -4.912241660340459e-19,
    2.8273805909578654e-20,
    4.51702010660485e-21,
    -5.081556263217504e-22,
];

/// The same in powers of `sqrt(w) - 4.25`, from there to the largest `w`, and good to 1e-16.
const TAIL: [f64; 30] = [
    5.787277866012329,
    1.4283249772636606,
    0.0010079806779199993,
    -0.0008596919781410807,
    0.00030006318543049923,
    -9.110328491639088e-05,
    3.108459643012876e-05,
    -1.4421678153436157e-05,
    8.212712282246099e-06,
    -4.5412123827954385e-06,
    2.1074407193384773e-06,
    -7.287102249434332e-07,
    1.3190596629999392e-07,
    3.6255559704343166e-08,
    -4.259550102762473e-08,
    1.896634112174921e-08,
    -4.36406084754081e-09,
    -2.401441328086008e-10,
    6.694172357078579e-10,
    -2.790863729260498e-10,
    4.1807166680677764e-11,
    9.081747288540177e-12,
    -4.082721046004251e-12,
    9.029492587596765e-13,
    -7.476468333474726e-13,
    1.929408618514412e-13,
    8.018768716641705e-14,
    -3.3527314826154116e-14,
    -1.4507406897120706e-15,
    1.2359321193410461e-15,
];

/// A uniform draw as `(x, w)`: `x` is inside (-1, 1), and `w = -ln(1 - x^2)`.
#[inline(always)]
pub(crate) fn quantile_arguments<R: Real>(uniform: R) -> (R, R) {
    let x = uniform * 2.0 + (-1.0 + f64::EPSILON / 2.0);
    (x, -ln_of_parts(split_normal((-x + 1.0) * (x + 1.0))))
}

/// The normal draw, if `w` is under [`EDGE`].
#[inline(always)]
pub(crate) fn central_quantile<R: Real>(x: R, w: R) -> R {
    x * horner(&CENTRAL, w - EDGE / 2.0)
}

/// The normal draw otherwise: one time in a thousand.
pub(crate) fn tail_quantile<R: Real>(x: R, w: R) -> R {
    x * horner(&TAIL, w.sqrt() - 4.25)
}
