//! S-parameters from a network analyser.

mod convert;
mod header;
mod parse;

use std::path::{Path, PathBuf};

use num_complex::Complex64;

use crate::interpolate::{Outside, interpolate};
use crate::{FileError, Gamma, read_text};

/// The noise parameters of a two-port at one frequency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NoisePoint {
    /// In hertz.
    pub freq: f64,
    /// The lowest noise figure, in decibels.
    pub min_figure: f64,
    /// The source reflection that gives it, at the impedance on the file's option line.
    pub optimum: Complex64,
    /// The effective noise resistance, in ohms.
    pub resistance: f64,
}

/// A sweep of S-parameters, as in a Touchstone file of version 1 or 2. Ports count from 1, so
/// `s(2, 1)` is S21.
///
/// ```
/// use rheplicant_radio::Touchstone;
///
/// let sweep = Touchstone::parse("# MHz S RI R 75\n60 0 0\n80 0 0\n", "load.s1p")?;
/// assert_eq!(sweep.freq(), [60e6, 80e6]);
/// // A match to 75 ohms reflects a fifth at 50.
/// assert!((sweep.reflection(1, &[70e6])?[0].re - 0.2).abs() < 1e-15);
/// # Ok::<(), rheplicant_radio::FileError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Touchstone {
    path: PathBuf,
    ports: usize,
    freq: Vec<f64>,
    /// By point, row and column.
    s: Vec<Complex64>,
    /// By port, or by point and port.
    z0: Vec<Complex64>,
    noise: Vec<NoisePoint>,
    notices: Vec<String>,
}

impl Touchstone {
    /// The largest file that is read.
    pub const MAX_BYTES: u64 = 256 << 20;
    /// The most ports that a file may have.
    pub const MAX_PORTS: usize = 128;

    /// Reads a file of S-parameters. Any other kind of parameter is refused.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::parse(&read_text(path.as_ref(), Self::MAX_BYTES)?, path)
    }

    /// Reads a file of S-, Z- or Y-parameters, as S-parameters.
    pub fn read_converted(path: impl AsRef<Path>) -> Result<Self, FileError> {
        parse::parse(&read_text(path.as_ref(), Self::MAX_BYTES)?, path.as_ref(), true)
    }

    /// Reads the text of a file of S-parameters. `path` is for messages and for its `.sNp` suffix.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, FileError> {
        parse::parse(text, path.as_ref(), false)
    }

    /// A sweep at 50 ohms. `freq` rises strictly, and is as long as `s`.
    pub(crate) fn one_port(path: &Path, freq: Vec<f64>, s: Vec<Complex64>) -> Self {
        let (z0, noise, notices) = (vec![50.0.into()], Vec::new(), Vec::new());
        Self { path: path.into(), ports: 1, freq, s, z0, noise, notices }
    }

    /// The number of ports.
    pub fn ports(&self) -> usize {
        self.ports
    }

    /// The frequencies, in hertz. They rise strictly.
    pub fn freq(&self) -> &[f64] {
        &self.freq
    }

    /// The matrix at each frequency, row by row, as written: unmeasured parameters are included.
    pub fn matrices(&self) -> impl ExactSizeIterator<Item = &[Complex64]> {
        self.s.chunks_exact(self.ports * self.ports)
    }

    /// Each port's reference impedance, in ohms, at frequency number `point`.
    pub fn z0(&self, point: usize) -> &[Complex64] {
        &self.z0[point * self.ports % self.z0.len()..][..self.ports]
    }

    /// The file's noise block, if it has one.
    pub fn noise(&self) -> &[NoisePoint] {
        &self.noise
    }

    /// What the user should know: how the file was understood, and what is odd in its values.
    pub fn notices(&self) -> Vec<String> {
        let unmeasured = self.unmeasured().map(|[row, column]| {
            format!("S{row}{column} is the same 0 or 1 in every row, and is taken as unmeasured")
        });
        let excess = (1..=self.ports).filter_map(|port| {
            let sizes = self.entries(port, port).map(|s| s.norm_sqr()).zip(&self.freq);
            let (size, freq) = sizes.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let (size, mhz) = (size.sqrt(), freq / 1e6);
            (size > 1.0 + 1e-12).then(|| {
                format!("|S{port}{port}| reaches {size:.5} at {mhz} MHz; values over 1 are kept")
            })
        });
        self.notices.iter().cloned().chain(unmeasured).chain(excess).collect()
    }

    /// One parameter at each frequency, at the sweep's own reference impedance. Refuses one that
    /// was not measured.
    pub fn s(&self, row: usize, column: usize) -> Result<Vec<Complex64>, FileError> {
        if ![row, column].iter().all(|port| (1..=self.ports).contains(port)) {
            let ports = self.ports;
            return Err(self.error(format!("it has {ports} port(s), and so no S{row}{column}")));
        }
        if self.is_filler(row, column) {
            return Err(self.error(format!(
                "S{row}{column} is the same 0 or 1 in every row, as an analyser writes what it \
                 did not measure; choose another port"
            )));
        }
        Ok(self.entries(row, column).collect())
    }

    /// The sweep with its ports in reverse order: S11 changes place with S22, and S12 with S21.
    pub fn flipped(mut self) -> Result<Self, FileError> {
        if self.ports != 2 {
            return Err(self.error("only a two-port can be flipped"));
        }
        self.s.chunks_exact_mut(4).chain(self.z0.chunks_exact_mut(2)).for_each(<[_]>::reverse);
        // Noise parameters hold for one direction only.
        self.noise.clear();
        Ok(self)
    }

    /// The same network, referred to `z0` ohms at every port.
    pub fn renormalise(mut self, z0: f64) -> Result<Self, FileError> {
        rheplicant::Error::require_positive("z0", z0).map_err(|error| self.error(error))?;
        if self.z0.iter().all(|&old| old == z0.into()) {
            return Ok(self);
        }
        if let Some(complex) = self.z0.iter().find(|old| old.im != 0.0) {
            return Err(self.error(format!(
                "its reference impedance is complex, {complex} ohms, and the file does not say \
                 how its waves are defined; export it again at a real impedance"
            )));
        }
        if let Some([row, column]) = self.unmeasured().next() {
            return Err(self.error(format!(
                "S{row}{column} was not measured, and renormalising would mix it into the rest; \
                 take one port's reflection instead"
            )));
        }
        let mut s = Vec::with_capacity(self.s.len());
        for (point, matrix) in self.matrices().enumerate() {
            s.extend(convert::renormalise(matrix, self.z0(point), z0).ok_or_else(|| {
                self.error(format!(
                    "at {} Hz it has no finite value at {z0} ohms",
                    self.freq[point]
                ))
            })?);
        }
        (self.s, self.z0) = (s, vec![z0.into(); self.ports]);
        Ok(self)
    }

    /// One parameter at the frequencies `onto`, linear in its real and imaginary parts. Refuses a
    /// frequency outside the sweep.
    pub fn interpolate(
        &self,
        row: usize,
        column: usize,
        onto: &[f64],
    ) -> Result<Vec<Complex64>, FileError> {
        let values = self.s(row, column)?;
        interpolate(&self.freq, |i| values[i], onto).map_err(|Outside { target, overshoot }| {
            let [low, high] = [self.freq[0], self.freq[self.freq.len() - 1]].map(|f| f / 1e6);
            self.error(format!(
                "the sweep covers {low} to {high} MHz, and misses {} MHz by {overshoot} Hz; \
                 narrow the band, or measure a wider sweep",
                target / 1e6
            ))
        })
    }

    /// The reflection at `port`, referred to 50 ohms, at the frequencies `onto`. Any other port
    /// stays terminated as it was measured.
    pub fn reflection(&self, port: usize, onto: &[f64]) -> Result<Vec<Complex64>, FileError> {
        let s = self.s(port, port)?;
        let z0 = self.z0.iter().skip(port - 1).step_by(self.ports).copied().collect();
        let alone = Self { z0, ..Self::one_port(&self.path, self.freq.clone(), s) };
        alone.renormalise(50.0)?.interpolate(1, 1, onto)
    }

    /// The [`reflection`](Self::reflection) at `port`, for a twin whose channels are `freq`.
    pub fn gamma(&self, port: usize, freq: &[f64]) -> Result<Gamma, FileError> {
        let values = self.reflection(port, freq)?;
        let (re, im): (Vec<f64>, Vec<f64>) = values.iter().map(|s| (s.re, s.im)).unzip();
        Ok(Gamma::new(rheplicant::Field::per_channel(re), rheplicant::Field::per_channel(im)))
    }

    /// A warning if the reflection at `port` turns by over 30 degrees between two points that one
    /// of `onto` lies between. Linear interpolation then shrinks it by several per cent.
    pub fn coarseness(&self, port: usize, onto: &[f64]) -> Option<String> {
        let s = self.s(port, port).ok()?;
        let turns = onto.iter().filter_map(|&freq| {
            let above = self.freq.binary_search_by(|known| known.total_cmp(&freq)).err()?;
            let (from, to) = (s.get(above.checked_sub(1)?)?, s.get(above)?);
            // The phase of a near match is mostly noise.
            (from.norm().min(to.norm()) > 0.01).then(|| ((to / from).arg().abs(), freq))
        });
        let (turn, freq) = turns.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (turn.to_degrees() > 30.0).then(|| {
            format!(
                "S{port}{port} turns by {:.0} degrees between the points around {} MHz, so \
                 interpolation shrinks it by up to {:.0}%; measure a finer sweep",
                turn.to_degrees(),
                freq / 1e6,
                100.0 * (1.0 - (turn / 2.0).cos())
            )
        })
    }

    fn entries(&self, row: usize, column: usize) -> impl Iterator<Item = Complex64> {
        self.matrices().map(move |matrix| matrix[(row - 1) * self.ports + column - 1])
    }

    /// An analyser fills what it did not measure with zeros, 0 dB or -200 dB.
    fn is_filler(&self, row: usize, column: usize) -> bool {
        let filled = |s: Complex64| s == Complex64::ONE || s.norm_sqr() < 1e-19;
        self.ports > 1 && self.entries(row, column).all(filled)
    }

    fn unmeasured(&self) -> impl Iterator<Item = [usize; 2]> {
        let all = (0..self.ports.pow(2)).map(|i| [i / self.ports + 1, i % self.ports + 1]);
        all.filter(|&[row, column]| self.is_filler(row, column))
    }

    fn error(&self, problem: impl std::fmt::Display) -> FileError {
        FileError::file(&self.path, problem)
    }
}
