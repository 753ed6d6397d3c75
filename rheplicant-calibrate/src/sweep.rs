//! One-port sweeps, and their correction by open, short and load standards.

use std::f64::consts::TAU;

use rheplicant_radio::Complex64;

use crate::error::{require, require_each, require_len, require_rising};
use crate::{Error, Result};

/// The reference impedance of every reflection here, in ohms.
const Z0: f64 = 50.0;
/// Frequencies that differ by less than this fraction are one frequency, printed twice.
pub(crate) const SAME_FREQ: f64 = 1e-7;
/// Real standards lie about 1 apart, and an analyser's test set shrinks that by far less than this.
const ALIKE: f64 = 1e-3;

/// A coaxial line with skin-effect loss, as calibration kits describe their offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    /// One way, in seconds. A negative delay takes such a line away.
    pub delay: f64,
    /// In ohms, without the loss.
    pub impedance: f64,
    /// The series resistance at 1 GHz, in ohms for each second of delay.
    pub loss: f64,
}

impl Default for Line {
    fn default() -> Self {
        Self { delay: 0.0, impedance: Z0, loss: 0.0 }
    }
}

impl Line {
    /// The reflection `end`, seen through the line at `freq` hertz.
    pub fn reflection(&self, end: Complex64, freq: f64) -> Complex64 {
        let (skin, omega) = (self.loss * (freq / 1e9).sqrt(), TAU * freq);
        let series = Complex64::new(skin, skin + omega * self.impedance);
        let shunt = Complex64::new(0.0, omega / self.impedance);
        let impedance = (series / shunt).sqrt();
        let step = (impedance - Z0) / (impedance + Z0);
        let inside = (end - step) / (1.0 - step * end);
        let inside = inside * (-2.0 * self.delay * shunt * impedance).exp();
        (inside + step) / (1.0 + step * inside)
    }

    fn check(&self) -> rheplicant::Result<()> {
        rheplicant::Error::require_positive("a line's impedance", self.impedance)?;
        require(self.loss >= 0.0, "a line's loss", self.loss, "zero or more")?;
        let delay = format!("{} s", self.delay);
        require(self.delay.abs() <= 1e-4, "a line's delay", delay, "under 0.1 ms; check its unit")
    }
}

/// The end of a calibration standard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standard {
    /// An open with this capacitance, in farads.
    Open(f64),
    /// A short with this inductance, in henries.
    Short(f64),
    /// A load of this resistance, in ohms.
    Load(f64),
}

impl Standard {
    fn reflection(self, freq: f64) -> Complex64 {
        let of = |relative: Complex64| (relative - 1.0) / (relative + 1.0);
        match self {
            Self::Open(farads) => -of(Complex64::new(0.0, TAU * freq * farads * Z0)),
            Self::Short(henries) => of(Complex64::new(0.0, TAU * freq * henries / Z0)),
            Self::Load(ohms) => of((ohms / Z0).into()),
        }
    }

    fn check(self) -> rheplicant::Result<()> {
        let (name, value, most) = match self {
            Self::Open(farads) => ("the open's capacitance in farads", farads, 1e-10),
            Self::Short(henries) => ("the short's inductance in henries", henries, 1e-7),
            Self::Load(ohms) => {
                return rheplicant::Error::require_positive("the load's resistance", ohms)
                    .map(drop);
            }
        };
        require(value.abs() <= most, name, value, format!("at most {most:e}"))
    }
}

/// A reflection at 50 ohms, at rising frequencies.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    freq: Vec<f64>,
    values: Vec<Complex64>,
}

impl Sweep {
    /// From frequencies in hertz, and a finite reflection at each.
    pub fn new(freq: Vec<f64>, values: Vec<Complex64>) -> Result<Self> {
        require(!freq.is_empty(), "the sweep", "empty", "given at one frequency or more")?;
        require_len("the sweep", values.len(), freq.len())?;
        require_rising(&freq)?;
        let bad = |at: usize| (!values[at].is_finite()).then(|| values[at].norm());
        require_each("the reflection", &freq, bad, "finite")?;
        Ok(Self { freq, values })
    }

    /// The frequencies, in hertz.
    pub fn freq(&self) -> &[f64] {
        &self.freq
    }

    /// The reflection at each frequency.
    pub fn values(&self) -> &[Complex64] {
        &self.values
    }

    /// The true reflection behind this raw reading. Each standard comes with the line before it and
    /// its own raw reading, at the same frequencies.
    ///
    /// An analyser reads `e00 + e01 e10 G / (1 - e11 G)`. Such a map keeps cross-ratios, so three
    /// known points fix it.
    pub fn corrected(&self, standards: &[(Standard, Line, Sweep); 3]) -> Result<Self> {
        for (end, line, reading) in standards {
            end.check().and(line.check())?;
            require_len("a standard's sweep", reading.freq.len(), self.freq.len())?;
            let own = |at: usize| reading.freq[at];
            let bad = |at| ((own(at) / self.freq[at] - 1.0).abs() > SAME_FREQ).then(|| own(at));
            require_each("a standard's frequency", &self.freq, bad, "that of the sweep")?;
        }
        let correct = |(at, (&freq, &raw)): (usize, (&f64, &Complex64))| {
            let known = standards.each_ref().map(|s| s.1.reflection(s.0.reflection(freq), freq));
            let read = standards.each_ref().map(|s| s.2.values[at]);
            let alike = |points: [Complex64; 3]| {
                let gaps = [0, 1, 2].map(|i| (points[i] - points[(i + 1) % 3]).norm());
                gaps.iter().any(|gap| gaps.iter().any(|other| *gap <= ALIKE * other))
            };
            if alike(known) || alike(read) {
                return Err(Error::Standards { freq });
            }
            let top = (raw - read[0]) * (read[1] - read[2]) * (known[1] - known[0]);
            let bottom = (raw - read[2]) * (read[1] - read[0]) * (known[1] - known[2]);
            Ok((known[0] * bottom - known[2] * top) / (bottom - top))
        };
        let values = self.freq.iter().zip(&self.values).enumerate().map(correct);
        Self::new(self.freq.clone(), values.collect::<Result<_>>()?)
    }

    /// The reflection seen through `line`.
    pub fn behind(&self, line: &Line) -> Result<Self> {
        line.check()?;
        let seen = self.values.iter().zip(&self.freq).map(|(&end, &f)| line.reflection(end, f));
        Self::new(self.freq.clone(), seen.collect())
    }
}
