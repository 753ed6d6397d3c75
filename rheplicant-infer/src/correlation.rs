//! Noise that is correlated along one axis, and independent along the other.
//!
//! Flagged cells are integrated out exactly: each line is whitened by the correlation among the
//! cells that remain.

use burn::tensor::Tensor;
use faer::{Mat, MatRef, Side};
use indexmap::IndexMap;
use rheplicant::{Array, Axis, Field, Shape};

use crate::Result;
use crate::error::require;

/// The most values in the whitening matrices, one for each pattern of flags: 512 MiB.
const MAX_VALUES: usize = 1 << 26;

#[derive(Clone, Debug)]
pub(crate) enum Correlation {
    /// The correlation between neighbours.
    Ar1(f64),
    Matrix(Array),
}

/// Turns residuals of unit variance into independent ones. It works on rows, along which the noise
/// is correlated, so noise correlated in time is transposed on the way in and out.
pub(crate) struct Whitener {
    transposed: bool,
    method: Method,
    /// Half the log-determinant of the correlation of all the cells that are not flagged.
    pub half_log_det: f64,
}

enum Method {
    /// `(z - carry z[previous]) gain`. The arrays have one row if every line has the same flags.
    Markov { previous: Vec<usize>, carry: Array, gain: Array },
    /// For each pattern of flags: its lines, the transposed inverse Cholesky factor, and the factor.
    Dense(Vec<(Vec<usize>, Array, Mat<f64>)>),
}

impl Whitener {
    /// A cell is flagged where `weight` is zero.
    pub fn new(
        axis: Axis,
        correlation: &Correlation,
        weight: &Array,
        shape: Shape,
    ) -> Result<Self> {
        let transposed = axis == Axis::Time;
        let [lines, len] = if transposed { [shape[1], shape[0]] } else { shape };
        let kept = |line: usize| {
            (0..len)
                .map(|i| if transposed { weight.at(i, line) } else { weight.at(line, i) } != 0.0)
                .collect::<Vec<_>>()
        };
        let mut patterns = IndexMap::<Vec<bool>, Vec<usize>>::new();
        (0..lines).for_each(|line| patterns.entry(kept(line)).or_default().push(line));
        let (method, half_log_det) = match correlation {
            Correlation::Ar1(rho) => {
                require(
                    rho.abs() < 1.0,
                    "the AR(1) correlation",
                    rho,
                    "strictly between -1 and 1",
                )?;
                let stored = if patterns.len() == 1 { 1 } else { lines };
                let (method, half_log_det) = markov(*rho, (0..stored).map(kept), [stored, len]);
                (method, half_log_det * (lines / stored) as f64)
            }
            Correlation::Matrix(matrix) => dense(matrix, patterns, len)?,
        };
        Ok(Self { transposed, method, half_log_det })
    }

    /// `z` must fill the grid, and be zero under flags. So is the result.
    pub fn whiten(&self, z: &Field) -> Field {
        let z = if self.transposed { z.transpose() } else { z.clone() };
        let white = match &self.method {
            Method::Markov { previous, carry, gain } => {
                let earlier = match carry.shape()[0] {
                    1 => z.transpose().rows(previous).transpose(),
                    _ => Field::from(z.tensor().reshape([previous.len(), 1]))
                        .rows(previous)
                        .map(|flat| Tensor::reshape(flat, z.shape())),
                };
                (&z - Field::from(carry.clone()) * earlier) * Field::from(gain.clone())
            }
            Method::Dense(groups) => {
                let parts: Vec<_> = groups
                    .iter()
                    .map(|(lines, inverse, _)| z.rows(lines).matmul(&inverse.clone().into()))
                    .collect();
                let mut order = vec![0; z.shape()[0]];
                groups
                    .iter()
                    .flat_map(|group| &group.0)
                    .enumerate()
                    .for_each(|(stacked, &line)| order[line] = stacked);
                Field::stack(&parts).rows(&order)
            }
        };
        if self.transposed { white.transpose() } else { white }
    }

    /// The inverse of `whiten`, on the host. What it leaves under flags has no meaning.
    pub fn colour(&self, white: &Array) -> Array {
        let flip = |a: &Array| {
            if self.transposed {
                Array::from_fn([a.shape()[1], a.shape()[0]], |i, j| a.at(j, i))
            } else {
                a.clone()
            }
        };
        let white = flip(white);
        let (len, mut z) = (white.shape()[1], white.values().to_vec());
        match &self.method {
            Method::Markov { previous, carry, gain } => {
                for (cell, (line, i)) in (0..z.len())
                    .map(|cell| (cell, (cell / len, cell % len)))
                    .filter(|&(_, (line, i))| gain.at(line, i) > 0.0)
                {
                    z[cell] = z[cell] / gain.at(line, i)
                        + carry.at(line, i) * z[line * len + previous[cell % previous.len()] % len];
                }
            }
            Method::Dense(groups) => {
                for (line, factor) in groups
                    .iter()
                    .flat_map(|(lines, _, factor)| lines.iter().map(move |&line| (line, factor)))
                {
                    let coloured = factor * faer::ColRef::from_slice(&z[line * len..][..len]);
                    z[line * len..][..len]
                        .iter_mut()
                        .zip(coloured.iter())
                        .for_each(|(z, value)| *z = *value);
                }
            }
        }
        flip(&Array::from_fn(white.shape(), |line, i| z[line * len + i]))
    }
}

/// Across a gap of `n` cells an AR(1) process is still Markov, with correlation `rho^n`.
fn markov(rho: f64, lines: impl Iterator<Item = Vec<bool>>, shape: Shape) -> (Method, f64) {
    let (mut previous, mut terms) = (Vec::new(), Vec::new());
    for kept in lines {
        let mut last = None;
        for is_kept in kept {
            let cell = previous.len();
            let carry =
                last.filter(|_| is_kept).map_or(0.0, |last: usize| rho.powf((cell - last) as f64));
            previous.push(last.unwrap_or(cell));
            terms.push((carry, if is_kept { (1.0 - carry * carry).sqrt().recip() } else { 0.0 }));
            last = if is_kept { Some(cell) } else { last };
        }
    }
    let half_log_det =
        -terms.iter().filter(|term| term.1 > 0.0).map(|term| term.1.ln()).sum::<f64>();
    let term = |line: usize, i: usize| terms[line * shape[1] + i];
    let (carry, gain) = (
        Array::from_fn(shape, |line, i| term(line, i).0),
        Array::from_fn(shape, |line, i| term(line, i).1),
    );
    (Method::Markov { previous, carry, gain }, half_log_det)
}

fn dense(
    matrix: &Array,
    patterns: IndexMap<Vec<bool>, Vec<usize>>,
    len: usize,
) -> Result<(Method, f64)> {
    let (name, [rows, columns]) = ("the noise's correlation or covariance matrix", matrix.shape());
    require(
        [rows, columns] == [len; 2],
        name,
        format!("{rows} x {columns}"),
        &format!("{len} x {len}, as long as its axis"),
    )?;
    let found = format!("{len} x {len}, under {} patterns of flags", patterns.len());
    require(
        patterns.len() * len * len <= MAX_VALUES,
        name,
        found,
        "smaller; flag whole channels or samples, or use AR(1)",
    )?;
    let full = MatRef::from_row_major_slice(matrix.values(), len, len);
    let symmetric = (0..len).all(|i| {
        (0..i).all(|j| {
            (full[(i, j)] - full[(j, i)]).abs() <= 1e-10 * (full[(i, i)] * full[(j, j)]).sqrt()
        })
    });
    require(symmetric, name, "not symmetric", "symmetric and finite")?;
    let (mut groups, mut half_log_det) = (Vec::new(), 0.0);
    for (kept, lines) in patterns {
        // A flagged cell stays in place, with a variance of 1 and no tie to the others.
        let reduced = Mat::from_fn(len, len, |i, j| {
            if kept[i] && kept[j] { full[(i, j)] } else { f64::from(i == j) }
        });
        let cholesky = reduced.llt(Side::Lower).map_err(|_| {
            rheplicant::Error::setting(name, "singular or indefinite", "positive definite")
        })?;
        let mut inverse = Mat::<f64>::identity(len, len);
        cholesky.L().solve_lower_triangular_in_place(inverse.as_mut());
        half_log_det +=
            lines.len() as f64 * (0..len).map(|i| cholesky.L()[(i, i)].ln()).sum::<f64>();
        groups.push((
            lines,
            Array::from_fn([len; 2], |i, j| inverse[(j, i)]),
            cholesky.L().to_owned(),
        ));
    }
    Ok((Method::Dense(groups), half_log_det))
}
