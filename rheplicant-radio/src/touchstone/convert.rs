//! Changes of reference impedance and of parameter kind. Matrices are square and row by row.

use num_complex::Complex64;

/// `S' = K (S - R) (1 - R S)^-1 K^-1`, where the diagonal `R` holds the reflection of the new
/// impedance at the old, and `K = (old + new) / (2 sqrt(old new))`. `old` is real.
pub(super) fn renormalise(s: &[Complex64], old: &[Complex64], new: f64) -> Option<Vec<Complex64>> {
    let n = old.len();
    let r = |port: usize| (new - old[port].re) / (new + old[port].re);
    let k = |port: usize| (new + old[port].re) / old[port].re.sqrt();
    divide(
        n,
        |i, j| (s[i * n + j] - r(i) * unit(i, j)) * k(i),
        |i, j| (unit(i, j) - r(i) * s[i * n + j]) * k(i),
    )
}

/// `S = (z - 1) (z + 1)^-1` from impedances `z(i, j)` in units of the reference. Admittances give
/// `-S`.
pub(super) fn scattering(
    n: usize,
    z: impl Fn(usize, usize) -> Complex64,
) -> Option<Vec<Complex64>> {
    divide(n, |i, j| z(i, j) - unit(i, j), |i, j| z(i, j) + unit(i, j))
}

fn unit(i: usize, j: usize) -> f64 {
    f64::from(i == j)
}

/// `A B^-1`, by reducing the columns of `B` stacked on `A`. `None` if that is not finite.
fn divide(
    n: usize,
    a: impl Fn(usize, usize) -> Complex64,
    b: impl Fn(usize, usize) -> Complex64,
) -> Option<Vec<Complex64>> {
    let column = |j| (0..n).map(|i| b(i, j)).chain((0..n).map(|i| a(i, j))).collect();
    let mut columns: Vec<Vec<Complex64>> = (0..n).map(column).collect();
    for i in 0..n {
        let size = |j: &usize| columns[*j][i].norm_sqr();
        let largest = (i..n).max_by(|p, q| size(p).total_cmp(&size(q)))?;
        columns.swap(i, largest);
        let pivot: Vec<_> = columns[i].iter().map(|value| value / columns[i][i]).collect();
        for column in &mut columns {
            let factor = column[i];
            column.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        columns[i] = pivot;
    }
    let quotient: Vec<_> = (0..n * n).map(|at| columns[at % n][n + at / n]).collect();
    quotient.iter().all(|value| value.is_finite()).then_some(quotient)
}
