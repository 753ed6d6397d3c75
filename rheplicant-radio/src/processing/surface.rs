//! A smooth surface under the logarithm of a waterfall, and the outliers above and below it.

use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef, Side};
use rayon::prelude::*;
use rheplicant::{Array, Basis, Result};

/// The most values behind a robust width. That leaves it an error of 0.1%.
const MAX_SAMPLE: usize = 1 << 20;
/// The median absolute deviation of a normal distribution is its width over this.
const MAD_TO_SIGMA: f64 = 1.4826;

/// The samples of one switch position.
pub(super) struct Residuals {
    pub width: usize,
    /// The logarithm of the data, less the last surface.
    pub values: Vec<f64>,
    /// Cells that have no part in any fit or statistic.
    pub excluded: Vec<bool>,
    /// Those, and the outliers.
    pub flags: Vec<bool>,
    pub sigma: f64,
    time_basis: Array,
    freq_basis: Array,
}

impl Residuals {
    /// `samples` are the rows' places in time, and `degrees` those in time and in frequency.
    pub fn new(
        data: Array,
        samples: &[usize],
        degrees: [usize; 2],
        excluded: impl Fn(usize, usize) -> bool + Sync,
    ) -> Result<Self> {
        let ([height, width], mut values) = (data.shape(), data.into_values());
        let mut flags = vec![false; values.len()];
        values.par_chunks_mut(width).zip(flags.par_chunks_mut(width)).zip(samples).for_each(
            |((row, flags), &t)| {
                for (n, (value, flag)) in row.iter_mut().zip(flags).enumerate() {
                    let log = value.ln();
                    *flag = !log.is_finite() || excluded(t, n);
                    *value = if *flag { 0.0 } else { log };
                }
            },
        );
        let times: Vec<_> = samples.iter().map(|&t| t as f64).collect();
        Ok(Self {
            time_basis: Basis::Legendre.matrix_at(&times, height.min(degrees[0] + 1))?,
            freq_basis: Basis::Legendre.matrix(width, width.min(degrees[1] + 1))?,
            excluded: flags.clone(),
            sigma: 0.0,
            width,
            values,
            flags,
        })
    }

    /// Fits a surface to what is not flagged and takes it off. Then flags what lies over `threshold`
    /// widths from it, and frees what does not. Returns the number of flags that changed.
    pub fn refit(&mut self, threshold: f64) -> usize {
        let coefficients = self.solve();
        let spectra = coefficients * matrix(&self.freq_basis).transpose();
        let spectra: Vec<Vec<f64>> =
            spectra.row_iter().map(|row| row.iter().copied().collect()).collect();
        self.values.par_chunks_mut(self.width).enumerate().for_each(|(t, row)| {
            for (spectrum, share) in spectra.iter().zip(self.time_basis.row_values(t)) {
                row.iter_mut().zip(spectrum).for_each(|(value, level)| *value -= share * level);
            }
        });
        self.sigma = self.robust_width(&self.values);
        let limit = threshold * self.sigma;
        let rows = self
            .flags
            .par_chunks_mut(self.width)
            .zip(self.values.par_chunks(self.width).zip(self.excluded.par_chunks(self.width)));
        let update = |(flags, (values, excluded)): (&mut [bool], (&[f64], &[bool]))| {
            let cells = flags.iter_mut().zip(values.iter().zip(excluded));
            cells
                .map(|(flag, (value, &excluded))| {
                    usize::from(std::mem::replace(flag, excluded | (value.abs() > limit)) != *flag)
                })
                .sum::<usize>()
        };
        rows.map(update).sum()
    }

    /// The least-squares coefficients, with a row for each function of time. The basis is nearly
    /// orthogonal, so the normal equations lose nothing that matters to a flag.
    fn solve(&self) -> Mat<f64> {
        let ([_, terms], [_, modes]) = (self.time_basis.shape(), self.freq_basis.shape());
        let basis = matrix(&self.freq_basis);
        let whole = basis.transpose() * basis;
        let row = |(values, flags): (&[f64], &[bool])| {
            let (mut gram, mut moments) = (whole.clone(), vec![0.0; modes]);
            for (n, (&value, &flag)) in values.iter().zip(flags).enumerate() {
                let p = self.freq_basis.row_values(n);
                if flag {
                    (0..modes).for_each(|a| {
                        gram.col_as_slice_mut(a)
                            .iter_mut()
                            .zip(p)
                            .for_each(|(sum, b)| *sum -= p[a] * b)
                    });
                } else {
                    moments.iter_mut().zip(p).for_each(|(sum, p)| *sum += value * p);
                }
            }
            (gram, moments)
        };
        let rows: Vec<_> = self
            .values
            .par_chunks(self.width)
            .zip(self.flags.par_chunks(self.width))
            .map(row)
            .collect();
        let (mut normal, mut right) =
            (Mat::<f64>::zeros(terms * modes, terms * modes), Mat::<f64>::zeros(terms * modes, 1));
        for (t, (gram, moments)) in rows.iter().enumerate() {
            let q = self.time_basis.row_values(t);
            for i in 0..terms * modes {
                right[(i, 0)] += q[i / modes] * moments[i % modes];
                for (j, column) in normal.col_as_slice_mut(i).chunks_mut(modes).enumerate() {
                    let pair = q[i / modes] * q[j];
                    column
                        .iter_mut()
                        .zip(gram.col_as_slice(i % modes))
                        .for_each(|(sum, g)| *sum += pair * g);
                }
            }
        }
        // A function that the flags leave undetermined stays at zero.
        (0..terms * modes).for_each(|i| normal[(i, i)] += 1e-12 * self.values.len() as f64);
        let solution = normal.lblt(Side::Lower).solve(right);
        Mat::from_fn(terms, modes, |b, a| solution[(b * modes + a, 0)])
    }

    /// The width of the `values` that are not flagged, from their median absolute deviation.
    pub fn robust_width(&self, values: &[f64]) -> f64 {
        // A step with no factor in common with a row's length visits every channel.
        let is_coprime = |step: &usize| {
            (2..=*step)
                .all(|factor| !step.is_multiple_of(factor) || !self.width.is_multiple_of(factor))
        };
        let step = (values.len().div_ceil(MAX_SAMPLE)..).find(is_coprime).unwrap_or(1);
        let good = values.iter().zip(&self.flags).step_by(step).filter(|&(_, &flag)| !flag);
        let mut sample: Vec<f64> = good.map(|(&value, _)| value).collect();
        let centre = median(&mut sample);
        sample.iter_mut().for_each(|value| *value = (*value - centre).abs());
        // Data without noise leave only rounding, which is no reason to flag.
        (MAD_TO_SIGMA * median(&mut sample)).max(1e-10)
    }
}

fn matrix(array: &Array) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice(array.values(), array.shape()[0], array.shape()[1])
}

fn median(values: &mut [f64]) -> f64 {
    match values.len() {
        0 => 0.0,
        len => *values.select_nth_unstable_by(len / 2, f64::total_cmp).1,
    }
}
