//! The element-wise loops. All are inlined into a caller compiled for the widest SIMD available.
//!
//! Arithmetic is written on vectors, because rows can be short and a compiler's own vector loops
//! are slow to start. The elementary functions are left to the compiler.
#![expect(unsafe_code, reason = "vectors are read and written unaligned, without bounds checks")]

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use pulp::{Scalar, Simd};

use crate::number::elementary::{exp, ln, ln_1p, nearest, reduced_sine, sign, tanh};
use crate::program::{Binary, Compare, Op, Unary};

/// The largest argument that [`sine`] reduces accurately.
const SINE_LIMIT: f64 = 1e9;

/// An operand: one value for each element, or one for all.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Each(&'a [f64]),
    All(f64),
}

trait Read: Copy {
    /// # Safety
    /// A slice must hold a whole vector from `at`.
    unsafe fn read<S: Simd>(self, simd: S, at: usize) -> S::f64s;
}

impl Read for &[f64] {
    #[inline(always)]
    unsafe fn read<S: Simd>(self, _: S, at: usize) -> S::f64s {
        // SAFETY: the caller's promise.
        unsafe { self.as_ptr().add(at).cast::<S::f64s>().read_unaligned() }
    }
}

impl Read for f64 {
    #[inline(always)]
    unsafe fn read<S: Simd>(self, simd: S, _: usize) -> S::f64s {
        simd.splat_f64s(self)
    }
}

/// Runs `$body` with each `$name` as a slice of `$len` values or as a number, so that each mix of
/// operand kinds gets a loop of its own, free of branches.
macro_rules! specialise {
    ($len:expr; => $body:expr) => { $body };
    ($len:expr; $name:ident $($rest:ident)* => $body:expr) => {
        match $name {
            Source::Each(values) => {
                let $name = &values[..$len];
                specialise!($len; $($rest)* => $body)
            }
            Source::All($name) => specialise!($len; $($rest)* => $body),
        }
    };
}

/// Fills `$out` with `$value`, in which `$simd` is the instruction set and each `$name` is a vector
/// of that operand. What is left after the whole vectors goes one by one.
macro_rules! each {
    ($simd:ident, $out:ident; $($name:ident)* => $value:expr) => {{
        let len = $out.len();
        specialise!(len; $($name)* => {
            let mut at = 0;
            each!(@ $simd, $out, at, len, usize::MAX; $($name)* => $value);
            let (most, $simd) = (lanes($simd) - 1, Scalar);
            each!(@ $simd, $out, at, len, most; $($name)* => $value);
        })
    }};
    (@ $simd:ident, $out:ident, $at:ident, $len:ident, $most:expr; $($name:ident)* => $value:expr) => {
        for _ in 0..(($len - $at) / lanes($simd)).min($most) {
            // SAFETY: a whole vector from here lies inside `$len`, which all the slices have.
            unsafe {
                $(let $name = Read::read($name, $simd, $at);)*
                write($simd, $out, $at, $value);
            }
            $at += lanes($simd);
        }
    };
}

#[inline(always)]
fn lanes<S: Simd>(_: S) -> usize {
    size_of::<S::f64s>() / size_of::<f64>()
}

/// # Safety
/// `out` must hold a whole vector from `at`.
#[inline(always)]
unsafe fn write<S: Simd>(_: S, out: &mut [f64], at: usize, value: S::f64s) {
    // SAFETY: the caller's promise.
    unsafe { out.as_mut_ptr().add(at).cast::<S::f64s>().write_unaligned(value) }
}

#[inline(always)]
pub(super) fn copy<S: Simd>(simd: S, out: &mut [f64], x: Source) {
    each!(simd, out; x => x);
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
                    *out = if op == Unary::Cos { libm::cos(*x) } else { libm::sin(*x) };
                }
            }
        }
        Unary::Erf => map!(libm::erf),
        Unary::Tan => map!(libm::tan),
        Unary::Sinh => map!(f64::sinh),
        Unary::Cosh => map!(f64::cosh),
        Unary::Asin => map!(f64::asin),
        Unary::Acos => map!(f64::acos),
        Unary::Atan => map!(f64::atan),
        Unary::Asinh => map!(libm::asinh),
        Unary::Acosh => map!(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Unary::Atanh => map!(libm::atanh),
    }
}

/// `sin(x + quarter_turns pi / 2)`. The reduction is exact because a CPU's `mul_add` rounds once.
#[inline(always)]
fn sine(x: f64, quarter_turns: i64) -> f64 {
    /// What `FRAC_PI_2` leaves out of pi / 2, in two parts.
    const REST: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];
    let (k, quadrant) = nearest(x * FRAC_2_PI);
    let r = k.mul_add(-REST[1], k.mul_add(-REST[0], k.mul_add(-FRAC_PI_2, x)));
    reduced_sine(r, quadrant.wrapping_add(quarter_turns))
}

#[inline(always)]
pub(super) fn binary<S: Simd>(simd: S, op: Binary, out: &mut [f64], a: Source, b: Source) {
    match op {
        Binary::Add => each!(simd, out; a b => simd.add_f64s(a, b)),
        Binary::Sub => each!(simd, out; a b => simd.sub_f64s(a, b)),
        Binary::Mul => each!(simd, out; a b => simd.mul_f64s(a, b)),
        Binary::Div => each!(simd, out; a b => simd.div_f64s(a, b)),
        Binary::Pow => one_by_one(f64::powf, out, a, b),
        Binary::Atan2 => one_by_one(f64::atan2, out, a, b),
    }
}

fn one_by_one(function: fn(f64, f64) -> f64, out: &mut [f64], a: Source, b: Source) {
    let at = |source, i: usize| match source {
        Source::Each(values) => values[i],
        Source::All(value) => value,
    };
    out.iter_mut().enumerate().for_each(|(i, out)| *out = function(at(a, i), at(b, i)));
}

#[inline(always)]
pub(super) fn choose<S: Simd>(
    simd: S,
    compare: Compare,
    out: &mut [f64],
    [a, b, x, y]: [Source; 4],
) {
    match compare {
        Compare::Less => {
            each!(simd, out; a b x y => simd.select_f64s(simd.less_than_f64s(a, b), x, y))
        }
        Compare::LessEqual => {
            each!(simd, out; a b x y => simd.select_f64s(simd.less_than_or_equal_f64s(a, b), x, y))
        }
        Compare::Equal => {
            each!(simd, out; a b x y => simd.select_f64s(simd.equal_f64s(a, b), x, y))
        }
    }
}

/// `a * b + c`, with the product or `c` subtracted if `negated` says so.
#[inline(always)]
pub(super) fn multiply_add<S: Simd>(
    simd: S,
    out: &mut [f64],
    [a, b, c]: [Source; 3],
    negated: [bool; 2],
) {
    match negated {
        [true, _] => each!(simd, out; a b c => simd.sub_f64s(c, simd.mul_f64s(a, b))),
        [_, true] => each!(simd, out; a b c => simd.sub_f64s(simd.mul_f64s(a, b), c)),
        _ => each!(simd, out; a b c => simd.add_f64s(simd.mul_f64s(a, b), c)),
    }
}

/// Adds each row of `a * b` to the row that `target` gives for it.
#[inline(always)]
pub(super) fn add_rows<'a, S: Simd>(
    simd: S,
    [rows, columns]: [usize; 2],
    a: Source,
    b: Source,
    target: impl Fn(usize) -> &'a mut [f64],
) {
    specialise!(rows * columns; a b => for row in 0..rows {
        let (out, start, mut at) = (&mut target(row)[..columns], row * columns, 0);
        // SAFETY: each read and write is of a whole vector inside one row.
        unsafe {
            while columns - at >= lanes(simd) {
                let product = simd.mul_f64s(a.read(simd, start + at), b.read(simd, start + at));
                write(simd, out, at, simd.add_f64s(Read::read(&*out, simd, at), product));
                at += lanes(simd);
            }
            for at in (at..columns).take(lanes(simd) - 1) {
                out[at] += a.read(Scalar, start + at) * b.read(Scalar, start + at);
            }
        }
    });
}

/// The sum of `len` products.
#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, len: usize, a: Source, b: Source) -> f64 {
    let (step, mut at, mut total) = (lanes(simd), 0, 0.0);
    // SAFETY: each read is of a whole vector inside `len`, which both slices have.
    specialise!(len; a b => unsafe {
        if len >= step {
            // Two sums, so that each addition need not wait for the last.
            let [mut first, mut second] = [simd.splat_f64s(0.0); 2];
            while len - at >= step {
                let product = simd.mul_f64s(a.read(simd, at), b.read(simd, at));
                (first, second) = (second, simd.add_f64s(first, product));
                at += step;
            }
            total = simd.reduce_sum_f64s(simd.add_f64s(first, second));
        }
        for at in (at..len).take(step) {
            total += a.read(Scalar, at) * b.read(Scalar, at);
        }
    });
    total
}

/// The result of an element-wise `op` on numbers.
pub(crate) fn scalar_result(op: &Op, args: &[f64]) -> f64 {
    let mut out = [0.0];
    let arg = |position: usize| Source::All(args[position]);
    match *op {
        Op::Unary(op) => unary(op, &mut out, args),
        Op::Binary(op) => binary(Scalar, op, &mut out, arg(0), arg(1)),
        Op::Choose(compare) => choose(Scalar, compare, &mut out, [0, 1, 2, 3].map(arg)),
        _ => unreachable!("only element-wise operations are folded"),
    }
    out[0]
}

/// `out[indices[i]] += x[i]`. Neighbours that share an index, as in a bin, are summed in a register.
pub(super) fn scatter(out: &mut [f64], x: &[f64], indices: &[usize]) {
    let (mut current, mut sum) = (indices[0], 0.0);
    for (x, &index) in x.iter().zip(indices) {
        if index != current {
            out[current] += sum;
            (current, sum) = (index, 0.0);
        }
        sum += x;
    }
    out[current] += sum;
}

/// Writes the transpose of `x`, which has this shape.
pub(super) fn transpose(out: &mut [f64], x: &[f64], [rows, columns]: [usize; 2]) {
    // Eight rows at a time, so that each cache line that is written is written whole.
    let mut bands = x.chunks_exact(8 * columns);
    for (band, x) in bands.by_ref().enumerate() {
        let lines: [_; 8] = std::array::from_fn(|row| &x[row * columns..][..columns]);
        for (column, out) in (0..columns).zip(out.chunks_exact_mut(rows)) {
            out[8 * band..][..8].copy_from_slice(&lines.map(|line| line[column]));
        }
    }
    for (row, x) in (rows / 8 * 8..).zip(bands.remainder().chunks_exact(columns)) {
        out.chunks_exact_mut(rows).zip(x).for_each(|(out, &x)| out[row] = x);
    }
}

/// `out = a b` for a network's small layers, where faer's setting up costs more than the arithmetic.
pub(super) struct SmallProduct<'a> {
    pub out: &'a mut [f64],
    pub a: &'a [f64],
    pub b: &'a [f64],
    pub inner: usize,
    pub width: usize,
}

impl SmallProduct<'_> {
    /// Rows must be whole vectors for every instruction set.
    pub fn suits([height, width]: [usize; 2], inner: usize) -> bool {
        width.is_multiple_of(8) && height * inner * width <= 1 << 13
    }

    /// Fills the rows from `first` in groups of `N`, and returns the first that is left.
    #[inline(always)]
    fn groups<S: Simd, const N: usize>(&mut self, simd: S, first: usize) -> usize {
        let (inner, vectors) = (self.inner, self.width / lanes(simd));
        let out = &mut S::as_mut_simd_f64s(self.out).0[first * vectors..];
        let groups = self.a[first * inner..].chunks_exact(N * inner);
        let (b, end) = (S::as_simd_f64s(self.b).0, first + N * groups.len());
        for (a, out) in groups.zip(out.chunks_exact_mut(N * vectors)) {
            // Cut here to one length, the rows need no bounds checks below.
            let mut rows = [&a[..inner]; N];
            for (row, values) in rows.iter_mut().enumerate() {
                *values = &a[row * inner..][..inner];
            }
            for column in 0..vectors {
                let mut sums = [simd.splat_f64s(0.0); N];
                for k in 0..inner {
                    let b = b[k * vectors + column];
                    for (sum, a) in sums.iter_mut().zip(rows) {
                        *sum = simd.mul_add_e_f64s(simd.splat_f64s(a[k]), b, *sum);
                    }
                }
                sums.into_iter()
                    .enumerate()
                    .for_each(|(row, sum)| out[row * vectors + column] = sum);
            }
        }
        end
    }
}

impl pulp::WithSimd for SmallProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let next = self.groups::<S, 8>(simd, 0);
        let next = self.groups::<S, 4>(simd, next);
        self.groups::<S, 1>(simd, next);
    }
}
