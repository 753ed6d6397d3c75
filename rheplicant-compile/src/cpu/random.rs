//! Random bits, and the uniform and normal numbers made from them, in loops that vectorise.

use super::elementary::{horner, ln_normal};
use crate::program::Draw;

#[inline(always)]
pub(crate) fn halves(value: u64) -> [u32; 2] {
    [(value >> 32) as u32, value as u32]
}

#[inline(always)]
pub(crate) fn threefry(key: [u32; 2], counter: u64) -> [u32; 2] {
    const EVEN: [u32; 4] = [13, 15, 26, 6];
    const ODD: [u32; 4] = [17, 29, 16, 24];
    let parity = key[0] ^ key[1] ^ 0x1BD1_1BDA;
    let [high, low] = halves(counter);
    let x = [high.wrapping_add(key[0]), low.wrapping_add(key[1])];
    let x = four_rounds(x, EVEN, [key[1], parity], 1);
    let x = four_rounds(x, ODD, [parity, key[0]], 2);
    let x = four_rounds(x, EVEN, key, 3);
    let x = four_rounds(x, ODD, [key[1], parity], 4);
    four_rounds(x, EVEN, [parity, key[0]], 5)
}

#[inline(always)]
fn four_rounds([mut a, mut b]: [u32; 2], turns: [u32; 4], key: [u32; 2], n: u32) -> [u32; 2] {
    for turn in turns {
        a = a.wrapping_add(b);
        b = b.rotate_left(turn) ^ a;
    }
    [a.wrapping_add(key[0]), b.wrapping_add(key[1]).wrapping_add(n)]
}

#[inline(always)]
pub(crate) fn bits(key: [u32; 2], counter: u64) -> u64 {
    let [high, low] = threefry(key, counter);
    (u64::from(high) << 32) | u64::from(low)
}

/// The top 52 bits as a fraction in [0, 1).
#[inline(always)]
pub(crate) fn unit(bits: u64) -> f64 {
    f64::from_bits((bits >> 12) | 1f64.to_bits()) - 1.0
}

/// A call of [`fill`], to be compiled for each instruction set.
pub(crate) struct Fill<'a> {
    pub draw: Draw,
    pub key: [u32; 2],
    pub first: u64,
    pub values: &'a mut [f64],
}

impl pulp::WithSimd for Fill<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        fill(self.draw, self.key, self.first, self.values);
    }
}

/// Writes the draws numbered from `first`.
#[inline(always)]
pub(crate) fn fill(draw: Draw, key: [u32; 2], first: u64, values: &mut [f64]) {
    const BATCH: usize = 128;
    for (batch, values) in values.chunks_mut(BATCH).enumerate() {
        let first = first + (batch * BATCH) as u64;
        // The words get a loop of their own, so that it runs in 32-bit lanes.
        let (mut high, mut low) = ([0u32; BATCH], [0u32; BATCH]);
        for i in 0..values.len() {
            [high[i], low[i]] = threefry(key, first + i as u64);
        }
        for ((value, high), low) in values.iter_mut().zip(high).zip(low) {
            *value = unit((u64::from(high) << 32) | u64::from(low));
        }
        if draw == Draw::Normal {
            to_normal::<BATCH>(values);
        }
    }
}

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

/// Replaces at most `N` uniform draws by the normal draws with those quantiles.
#[inline(always)]
fn to_normal<const N: usize>(values: &mut [f64]) {
    const LOWEST: f64 = -1.0 + f64::EPSILON / 2.0;
    const EDGE: f64 = 6.25;
    let (mut signed, mut logs) = ([0.0; N], [0.0; N]);
    for ((&u, x), w) in values.iter().zip(&mut signed).zip(&mut logs) {
        *x = LOWEST + 2.0 * u;
        *w = -ln_normal((1.0 - *x) * (1.0 + *x), 0);
    }
    let mut outliers = false;
    for ((value, &x), &w) in values.iter_mut().zip(&signed).zip(&logs) {
        *value = x * horner(&CENTRAL, w - EDGE / 2.0);
        outliers |= w >= EDGE;
    }
    if outliers {
        for (i, value) in values.iter_mut().enumerate().filter(|&(i, _)| logs[i] >= EDGE) {
            *value = normal_tail(1.0 - signed[i].abs()).copysign(signed[i]);
        }
    }
}

/// The `z` beyond which both tails hold `mass`, by Newton's method on `ln erfc`.
#[cold]
fn normal_tail(mass: f64) -> f64 {
    use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};
    let target = mass.ln();
    let mut y = (-target - 0.5 * (-PI * target).ln()).sqrt();
    for _ in 0..4 {
        let tail = libm::erfc(y);
        y += (tail.ln() - target) * tail / (FRAC_2_SQRT_PI * (-y * y).exp());
    }
    SQRT_2 * y
}
