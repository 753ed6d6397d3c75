//! A Gaussian process with a power-law spectrum, as a linear map of standard normals.
//!
//! The spectrum is cut into bands, and each band becomes one sinusoid with that band's power. The
//! slowest bands are narrow and are summed directly. The rest are the harmonics of a period at least
//! twice the run, and go through a fast Fourier transform.

use std::f64::consts::{PI, TAU};

use rheplicant::{Array, Complex, Error, Field, Grid, Result};

use crate::axis::{cadence, extent};

/// The most steps of the usual length from the first sample to the last, gaps included.
const MAX_STEPS: f64 = 4_194_304.0;
/// How many harmonics above the cut-off give way to narrow bands.
const REFINED: usize = 8;

/// The two-sided power spectrum `(knee / f)^alpha / bandwidth`, from `cutoff` up to half the rate
/// of sampling, and zero elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flicker {
    /// The frequency (Hz) at which it equals the radiometer noise of `bandwidth`.
    pub knee: f64,
    /// The slope, from 0 to 4.
    pub alpha: f64,
    /// The lowest frequency (Hz) with any power.
    pub cutoff: f64,
    /// The bandwidth (Hz) for which the knee is quoted, such as one channel's.
    pub bandwidth: f64,
}

/// The sinusoids on one time axis, slowest first.
struct Bands {
    start: f64,
    step: f64,
    /// The length of the transform, in steps.
    len: usize,
    /// The edges of the narrow bands, in hertz.
    edges: Vec<f64>,
    /// The first harmonic above them.
    first: usize,
}

impl Bands {
    fn narrow(&self) -> usize {
        self.edges.len() - 1
    }

    fn count(&self) -> usize {
        self.narrow() + (self.len / 2 + 1).saturating_sub(self.first)
    }
}

impl Flicker {
    /// How many sinusoids make up the process on this grid.
    pub fn modes(&self, grid: &Grid) -> Result<usize> {
        Ok(self.bands(grid.time())?.count())
    }

    /// The process at each sample. `z` has a row for each of the slowest modes, which holds the
    /// weights of its cosine and its sine.
    pub(crate) fn realise(&self, grid: &Grid, z: &Field) -> Result<Field> {
        let (time, bands) = (grid.time(), self.bands(grid.time())?);
        let ([modes, columns], most) = (z.shape(), bands.count());
        if columns != 2 || !(1..=most).contains(&modes) {
            let expected = format!("2 columns by 1 to {most} rows, the modes of this grid");
            return Err(Error::shape("z", format!("{modes} x {columns}"), expected));
        }
        let narrow = modes.min(bands.narrow());
        let band = |edges: &[f64]| (self.sd(edges[0], edges[1]), (edges[0] * edges[1]).sqrt());
        let slow: Vec<_> = bands.edges.windows(2).map(band).collect();
        let basis = Array::from_fn([time.len(), 2 * narrow], |sample, column| {
            let (sd, freq) = slow[column / 2];
            let phase = TAU * freq * (time[sample] - bands.start);
            sd * if column % 2 == 0 { phase.cos() } else { phase.sin() }
        });
        let weights = z.tensor().narrow(0, 0, narrow).reshape([2 * narrow, 1]);
        let drift = Field::from(basis).matmul(&weights.into());
        if modes == narrow {
            return Ok(drift);
        }
        let (len, harmonics) = (bands.len, bands.first..bands.first + modes - narrow);
        let edge = |harmonic: f64| (harmonic / len as f64).min(0.5) / bands.step;
        let sd = Array::from_fn([len, 1], |k, _| match harmonics.contains(&k) {
            true => self.sd(edge(k as f64 - 0.5), edge(k as f64 + 0.5)),
            false => 0.0,
        });
        let sources =
            (0..len).map(|k| if harmonics.contains(&k) { k + narrow - bands.first } else { 0 });
        let spectrum = (z.rows(&sources.collect::<Vec<_>>()) * Field::from(sd)).transpose();
        let [re, im] = [0, 1].map(|row| spectrum.rows(&[row]));
        let nearest = time.iter().map(|t| ((t - bands.start) / bands.step).round() as usize);
        Ok(drift + fourier(Complex { re, im }).re.rows(&nearest.collect::<Vec<_>>()))
    }

    /// The standard deviation of what lies between two frequencies.
    fn sd(&self, low: f64, high: f64) -> f64 {
        let (rise, span) = (1.0 - self.alpha, (high / low).ln());
        let integral = if rise == 0.0 { span } else { (rise * span).exp_m1() / rise };
        (2.0 * low * (self.knee / low).powf(self.alpha) * integral / self.bandwidth).sqrt()
    }

    fn bands(&self, time: &[f64]) -> Result<Bands> {
        Error::require_positive("knee", self.knee)?;
        Error::require_positive("bandwidth", self.bandwidth)?;
        if !(0.0..=4.0).contains(&self.alpha) {
            return Err(Error::setting("alpha", self.alpha, "between 0 and 4"));
        }
        let (step, [start, end]) = (cadence(time)?, extent(time));
        let steps = ((end - start) / step).round();
        if steps > MAX_STEPS {
            let expected = format!("at most {MAX_STEPS} steps long; simulate each night by itself");
            return Err(Error::setting(
                "the time axis",
                format!("{steps} steps of {step} s"),
                expected,
            ));
        }
        let len = (2 * (steps as usize + 1)).next_power_of_two();
        let (period, highest) = (len as f64 * step, 0.5 / step);
        let lowest = 1e-6 / (end - start);
        if !(lowest..highest).contains(&self.cutoff) {
            let expected =
                format!("at least {lowest:e} Hz and below half the sample rate, {highest} Hz");
            return Err(Error::setting("cutoff", format!("{} Hz", self.cutoff), expected));
        }
        let first = (self.cutoff * period) as usize + REFINED + 1;
        let ratio = ((first as f64 - 0.5) / period).min(highest) / self.cutoff;
        let count = (REFINED as f64 * ratio.log2().max(3.0)).ceil();
        let edges = (0..=count as u32).map(|k| self.cutoff * ratio.powf(f64::from(k) / count));
        Ok(Bands { start, step, len, edges: edges.collect(), first })
    }
}

/// The discrete Fourier transform of a row whose length is a power of two, as a column. Each round
/// joins the transforms in the left and right halves of the columns.
fn fourier(mut x: Complex) -> Complex {
    while x.re.shape()[1] > 1 {
        let [rows, columns] = x.re.shape();
        let [even, odd] = [0, columns / 2].map(|from| {
            let [re, im] =
                [&x.re, &x.im].map(|part| part.tensor().narrow(1, from, columns / 2).into());
            Complex { re, im }
        });
        let phase = Array::from_fn([rows, 1], |k, _| -PI * k as f64 / rows as f64);
        let odd =
            &odd * &Complex { re: phase.map(f64::cos).into(), im: phase.map(f64::sin).into() };
        let join = |even: &Field, odd: &Field| Field::stack(&[even + odd, even - odd]);
        x = Complex { re: join(&even.re, &odd.re), im: join(&even.im, &odd.im) };
    }
    x
}
