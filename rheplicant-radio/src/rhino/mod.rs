//! The HDF5 files of the RHINO telescope: recordings in two layouts, and reflections.

mod hdf5;
mod layout;
mod observation;
mod read;
mod write;

use std::path::Path;

use hdf5::Hdf5;
use layout::Layout;
pub use observation::Observation;
pub use read::RhinoOptions;
pub use write::write_rhino;

use crate::{FileError, Touchstone};

/// An open RHINO file. Nothing in it is evaluated, and its settings are never read.
///
/// ```no_run
/// use rheplicant_radio::{RhinoFile, RhinoOptions};
///
/// let options = RhinoOptions { freq_unit: Some(1e6), ..RhinoOptions::default() };
/// let night = RhinoFile::open("night.hdf5", None)?.observation(&options)?;
/// let state = night.to_state(&["antenna", "load", "heated_load"])?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct RhinoFile {
    file: Hdf5,
    layout: Layout,
    tunings: usize,
}

impl RhinoFile {
    /// A file in the early layout has a group for each tuning. If there are several, `tuning` must
    /// choose one, counting from 0 in alphabetical order.
    pub fn open(path: impl AsRef<Path>, tuning: Option<usize>) -> Result<Self, FileError> {
        let file = Hdf5::open(path.as_ref())?;
        // Damage among the settings must not keep a recording from being read.
        let names = if file.has(&Layout::new(None).waterfall) { Vec::new() } else { file.names()? };
        let groups: Vec<_> =
            names.iter().filter_map(|name| name.strip_suffix("/spectra_frequencies")).collect();
        let tunings = groups.len().max(1);
        if tuning.map_or(tunings > 1, |chosen| chosen >= tunings) {
            let problem = format!("it has {tunings} tuning(s); choose a `tuning`, counting from 0");
            return Err(FileError::file(&file.path, problem));
        }
        Ok(Self { layout: Layout::new(groups.get(tuning.unwrap_or(0)).copied()), file, tunings })
    }

    /// The number of tunings in the early layout, or `None` in the current one.
    pub fn tunings(&self) -> Option<usize> {
        self.layout.tuning.as_ref().map(|_| self.tunings)
    }

    /// The number of thermistors that were logged.
    pub fn thermistor_count(&self) -> usize {
        self.file.shape(&self.layout.temperatures).map_or(0, |[_, columns]| columns)
    }

    /// The names of the reflections that the file holds.
    pub fn reflections(&self) -> Result<Vec<String>, FileError> {
        if !self.file.has(&self.layout.sweep_freq) {
            return Ok(Vec::new());
        }
        let names = self.file.names()?;
        let complex = names.iter().filter(|name| self.file.complex_width(name).is_some());
        let own = complex.filter_map(|name| name.strip_prefix(self.group())?.strip_prefix('/'));
        // A transmission is no reflection.
        Ok(own.filter(|name| !name.eq_ignore_ascii_case("s21")).map(String::from).collect())
    }

    /// One of the [`reflections`](Self::reflections), as a one-port sweep in hertz at 50 ohms.
    pub fn reflection(&self, name: &str) -> Result<Touchstone, FileError> {
        let (file, known) = (&self.file, self.reflections()?);
        if !known.iter().any(|other| other == name) {
            let error = rheplicant::Error::unknown("reflection", name, known);
            return Err(FileError::file(&file.path, error));
        }
        let name = format!("{}/{name}", self.group());
        let (freq, s) = (file.rising(&self.layout.sweep_freq)?, file.complex(&name)?);
        file.matches(&name, s.len(), &self.layout.sweep_freq)?;
        match s.iter().position(|value| !value.is_finite()) {
            Some(at) => Err(file.error(&name, format!("is not finite at index {at}"))),
            None => Ok(Touchstone::one_port(&file.path, freq, s)),
        }
    }

    fn group(&self) -> &str {
        self.layout.tuning.as_deref().unwrap_or_default()
    }
}
