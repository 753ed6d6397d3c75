//! The element-wise loops. All are inlined into a caller compiled for the widest SIMD available.

use super::elementary::{SINE_LIMIT, exp, ln, ln_1p, sine, tanh};
use crate::program::{Binary, Compare, Op, Unary};

/// An operand: one value for each element, or one for all.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Each(&'a [f64]),
    All(f64),
}

/// Runs `$body` with each `$name` as a reader of `$len` values. The compiler then sees a loop of its
/// own, free of branches and bounds checks, for each mix of operand kinds.
macro_rules! specialise {
    ($len:expr; => $body:expr) => { $body };
    ($len:expr; $name:ident $($rest:ident)* => $body:expr) => {
        match $name {
            Source::Each(values) => {
                let values = &values[..$len];
                let $name = |i: usize| values[i];
                specialise!($len; $($rest)* => $body)
            }
            Source::All(value) => {
                let $name = |_: usize| value;
                specialise!($len; $($rest)* => $body)
            }
        }
    };
}

/// `out[i] = $value` for each `$i`.
macro_rules! each {
    ($out:ident, $i:ident; $($name:ident)* => $value:expr) => {{
        let len = $out.len();
        specialise!(len; $($name)* => {
            let mut $i = 0;
            while $i < len {
                $out[$i] = $value;
                $i += 1;
            }
        })
    }};
}

#[inline(always)]
pub(super) fn copy(out: &mut [f64], x: Source) {
    each!(out, i; x => x(i));
}

#[inline(always)]
pub(super) fn unary(op: Unary, out: &mut [f64], x: &[f64]) {
    macro_rules! map {
        ($function:expr) => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = $function(x);
            }
        };
    }
    match op {
        Unary::Hold => out.copy_from_slice(x),
        Unary::Abs => map!(f64::abs),
        Unary::Sign => map!(sign),
        Unary::Floor => map!(f64::floor),
        Unary::Ceil => map!(f64::ceil),
        Unary::Round => map!(f64::round_ties_even),
        Unary::Trunc => map!(f64::trunc),
        Unary::Sqrt => map!(f64::sqrt),
        Unary::Exp => map!(exp),
        Unary::Ln => map!(ln),
        Unary::Ln1p => map!(ln_1p),
        Unary::Tanh => map!(tanh),
        Unary::Sin | Unary::Cos => {
            let mut too_large = false;
            for (out, &x) in out.iter_mut().zip(x) {
                *out = sine(x, i64::from(op == Unary::Cos));
                too_large |= x.abs() > SINE_LIMIT;
            }
            if too_large {
                for (out, x) in out.iter_mut().zip(x).filter(|(_, x)| x.abs() > SINE_LIMIT) {
                    *out = if op == Unary::Cos { x.cos() } else { x.sin() };
                }
            }
        }
        Unary::Erf => map!(libm::erf),
        Unary::Tan => map!(f64::tan),
        Unary::Sinh => map!(f64::sinh),
        Unary::Cosh => map!(f64::cosh),
        Unary::Asin => map!(f64::asin),
        Unary::Acos => map!(f64::acos),
        Unary::Atan => map!(f64::atan),
        Unary::Asinh => map!(libm::asinh),
        Unary::Acosh => map!(libm::acosh),
        Unary::Atanh => map!(libm::atanh),
    }
}

#[inline(always)]
fn sign(x: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x.signum() }
}

#[inline(always)]
pub(super) fn binary(op: Binary, out: &mut [f64], a: Source, b: Source) {
    match op {
        Binary::Add => each!(out, i; a b => a(i) + b(i)),
        Binary::Sub => each!(out, i; a b => a(i) - b(i)),
        Binary::Mul => each!(out, i; a b => a(i) * b(i)),
        Binary::Div => each!(out, i; a b => a(i) / b(i)),
        Binary::Pow => each!(out, i; a b => a(i).powf(b(i))),
        Binary::Atan2 => each!(out, i; a b => a(i).atan2(b(i))),
    }
}

#[inline(always)]
pub(super) fn choose(compare: Compare, out: &mut [f64], [a, b, x, y]: [Source; 4]) {
    // Both branches are read before the test, so that the loop needs no masked loads.
    #[inline(always)]
    fn either(test: bool, x: f64, y: f64) -> f64 {
        std::hint::select_unpredictable(test, x, y)
    }
    match compare {
        Compare::Less => each!(out, i; a b x y => either(a(i) < b(i), x(i), y(i))),
        Compare::LessEqual => each!(out, i; a b x y => either(a(i) <= b(i), x(i), y(i))),
        Compare::Equal => each!(out, i; a b x y => either(a(i) == b(i), x(i), y(i))),
    }
}

/// `out += a * b`.
#[inline(always)]
pub(super) fn accumulate(out: &mut [f64], a: Source, b: Source) {
    each!(out, i; a b => out[i] + a(i) * b(i));
}

/// The sum of `len` products, in an order that does not depend on the SIMD width.
#[inline(always)]
pub(super) fn dot(len: usize, a: Source, b: Source) -> f64 {
    const LANES: usize = 16;
    specialise!(len; a b => {
        let (mut total, whole) = (0.0, len - len % LANES);
        if whole > 0 {
            let mut lanes = [0.0; LANES];
            for start in (0..len / LANES).map(|chunk| chunk * LANES) {
                // One check here frees the sixteen reads below of theirs.
                assert!(start < len && len - start >= LANES);
                for (lane, sum) in lanes.iter_mut().enumerate() {
                    *sum += a(start + lane) * b(start + lane);
                }
            }
            let quarter = |i: usize| (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
            total = (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
        }
        (whole..len).fold(total, |total, i| total + a(i) * b(i))
    })
}

/// The result of an element-wise `op` on numbers.
pub(crate) fn scalar_result(op: &Op, args: &[f64]) -> f64 {
    let mut out = [0.0];
    let arg = |position: usize| Source::All(args[position]);
    match *op {
        Op::Unary(op) => unary(op, &mut out, args),
        Op::Binary(op) => binary(op, &mut out, arg(0), arg(1)),
        Op::Choose(compare) => choose(compare, &mut out, [0, 1, 2, 3].map(arg)),
        _ => unreachable!("only element-wise operations are folded"),
    }
    out[0]
}
