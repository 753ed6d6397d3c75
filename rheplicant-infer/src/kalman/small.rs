//! Products of small row-major matrices, `n` by `n`. They unroll where `n` is a constant.

/// `sum(term(k))` for `k` under `n`.
#[inline(always)]
pub fn sum(n: usize, term: impl Fn(usize) -> f64) -> f64 {
    // Minus zero is the one start that the compiler may leave out.
    let mut total = -0.0;
    for k in 0..n {
        total += term(k);
    }
    total
}

/// Sets `out[i]` to `entry(i)`.
#[inline(always)]
pub fn vector(n: usize, out: &mut [f64], entry: impl Fn(usize) -> f64) {
    for (i, out) in out[..n].iter_mut().enumerate() {
        *out = entry(i);
    }
}

/// Sets each entry to `entry(row, column, old value)`.
#[inline(always)]
pub fn matrix(n: usize, out: &mut [f64], entry: impl Fn(usize, usize, f64) -> f64) {
    for i in 0..n {
        for j in 0..n {
            out[i * n + j] = entry(i, j, out[i * n + j]);
        }
    }
}

/// As [`matrix`], from the lower triangle alone, so that the result is exactly symmetric.
#[inline(always)]
pub fn symmetric(n: usize, out: &mut [f64], entry: impl Fn(usize, usize, f64) -> f64) {
    for i in 0..n {
        for j in 0..=i {
            let value = entry(i, j, out[i * n + j]);
            (out[i * n + j], out[j * n + i]) = (value, value);
        }
    }
}

/// `out = a b`.
#[inline(always)]
pub fn product(n: usize, out: &mut [f64], a: &[f64], b: &[f64]) {
    matrix(n, out, |i, j, _| sum(n, |k| a[i * n + k] * b[k * n + j]));
}
