//! Datasets of any numeric type as `f64`, with errors that name them.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use num_complex::Complex64;
use rayon::prelude::*;
use rheplicant::slices::zeros;
use rheplicant::{Array, Grid};
use rust_hdf5::{DatatypeMessage, H5Attribute, H5Dataset, H5File};

use crate::FileError;

/// The most values in an axis or a log.
const MAX_LIST: usize = 1 << 26;
/// The most bytes in a list of labels.
const MAX_TEXT: usize = 1 << 28;
/// A matrix is converted in tiles of about this many cells, so that it is never held twice.
const TILE: usize = 1 << 18;

pub(super) struct Hdf5 {
    pub path: PathBuf,
    file: H5File,
}

impl Hdf5 {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        crate::file::size(path)?;
        let file = H5File::options().best_effort_locking().open(path).map_err(|error| {
            let problem = format!("it is cut short, damaged or not HDF5 ({error}); copy it again");
            FileError::file(path, problem)
        })?;
        Ok(Self { path: path.into(), file })
    }

    /// The full name of every dataset, in alphabetical order.
    pub fn names(&self) -> Result<Vec<String>, FileError> {
        let names = self.file.dataset_names().map_err(|error| self.damaged("/", error))?;
        let mut names: Vec<_> =
            names.iter().map(|name| format!("/{}", name.trim_start_matches('/'))).collect();
        names.sort();
        Ok(names)
    }

    pub fn error(&self, name: &str, problem: impl Display) -> FileError {
        let name = name.escape_debug().to_string();
        FileError::Dataset { path: self.path.clone(), name, problem: problem.to_string() }
    }

    fn damaged(&self, name: &str, error: impl Display) -> FileError {
        self.error(name, format!("cannot be read ({error}); the file may be damaged"))
    }

    fn dataset(&self, name: &str) -> Result<H5Dataset, FileError> {
        match self.file.dataset(name) {
            Ok(dataset) => Ok(dataset),
            Err(rust_hdf5::Hdf5Error::NotFound(_)) => Err(self.error(name, "is missing")),
            Err(error) => Err(self.damaged(name, error)),
        }
    }

    pub fn exists(&self, name: &str) -> bool {
        !matches!(self.file.dataset(name), Err(rust_hdf5::Hdf5Error::NotFound(_)))
    }

    /// Whether the dataset holds an array. An inactive subsystem leaves one that does not.
    pub fn has(&self, name: &str) -> bool {
        self.dataset(name).and_then(|dataset| self.dims(name, &dataset)).is_ok()
    }

    fn dims(&self, name: &str, dataset: &H5Dataset) -> Result<Vec<usize>, FileError> {
        let shape = dataset.shape().map_err(|error| self.damaged(name, error))?;
        if shape.is_empty() || shape.contains(&0) {
            return Err(self.error(name, "is empty; that part of the instrument recorded nothing"));
        }
        Ok(shape.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)).collect())
    }

    /// The shape of a dataset that must have `RANK` axes, and a size within the limits.
    pub fn shape<const RANK: usize>(&self, name: &str) -> Result<[usize; RANK], FileError> {
        let dims = self.dims(name, &self.dataset(name)?)?;
        let wrong = |_| self.error(name, format!("has the shape {dims:?}, but needs {RANK} axes"));
        let shape: [usize; RANK] = dims[..].try_into().map_err(wrong)?;
        let cells = shape.iter().fold(1, |cells: usize, &len| cells.saturating_mul(len));
        if cells > Grid::MAX_CELLS || shape.iter().any(|&len| len > MAX_LIST) {
            let limit = format!("{MAX_LIST} on an axis and {} in all", Grid::MAX_CELLS);
            return Err(self.error(name, format!("has the shape {dims:?}; the limit is {limit}")));
        }
        Ok(shape)
    }

    /// Refuses a dataset whose first axis, of `found` entries, does not match `other`.
    pub fn matches(&self, name: &str, found: usize, other: &str) -> Result<(), FileError> {
        match self.shape(other)? {
            [len] if len == found => Ok(()),
            [len] => {
                let other = other.escape_debug();
                Err(self.error(name, format!("has {found} entries where `{other}` has {len}")))
            }
        }
    }

    pub fn list(&self, name: &str) -> Result<Vec<f64>, FileError> {
        let [len] = self.shape(name)?;
        numbers(&self.dataset(name)?, &[0], &[len as u64]).map_err(|e| self.damaged(name, e))
    }

    pub fn finite(&self, name: &str) -> Result<Vec<f64>, FileError> {
        let values = self.list(name)?;
        match values.iter().position(|value| !value.is_finite()) {
            Some(at) => Err(self.error(name, format!("is {} at index {at}", values[at]))),
            None => Ok(values),
        }
    }

    pub fn rising(&self, name: &str) -> Result<Vec<f64>, FileError> {
        let values = self.finite(name)?;
        match values.windows(2).position(|pair| pair[0] >= pair[1]) {
            Some(at) => Err(self.error(name, format!("must rise, but does not after index {at}"))),
            None => Ok(values),
        }
    }

    /// The rows of a matrix from `first` on.
    pub fn rows(&self, name: &str, first: usize) -> Result<Array, FileError> {
        let ([rows, columns], dataset) = (self.shape(name)?, self.dataset(name)?);
        // Tiles are whole chunks, so that none is decompressed twice.
        let [tall, wide] = match dataset.chunk_dims().as_deref() {
            Some(&[tall, wide]) => [tall, wide].map(|len| (len as usize).clamp(1, MAX_LIST)),
            _ => [1, columns],
        };
        let tall = (TILE / columns).max(1).next_multiple_of(tall);
        let wide = (TILE / tall).max(1).next_multiple_of(wide);
        let is_plain = !dataset.is_chunked()
            && dataset.datatype().is_ok_and(|kind| kind == DatatypeMessage::f64_type());
        let mut values = zeros((rows - first) * columns);
        let lead = ((first.next_multiple_of(tall) - first) * columns).min(values.len());
        let (head, body) = values.split_at_mut(lead);
        let blocks = [head].into_iter().chain(body.chunks_mut(tall * columns));
        let place = |row: &mut usize, block: &'_ mut [f64]| {
            std::mem::replace(row, *row + block.len() / columns)
        };
        let blocks = blocks.scan(first, |row, block| Some((place(row, block), block)));
        let blocks: Vec<_> = blocks.filter(|(_, block)| !block.is_empty()).collect();
        let fill = |dataset: &H5Dataset, row: usize, block: &mut [f64]| {
            let height = (block.len() / columns) as u64;
            if is_plain {
                return dataset.read_slice_into(block, &[row as u64, 0], &[height, columns as u64]);
            }
            for left in (0..columns).step_by(wide) {
                let width = wide.min(columns - left);
                let tile = numbers(dataset, &[row as u64, left as u64], &[height, width as u64])?;
                for (into, from) in block.chunks_mut(columns).zip(tile.chunks(width)) {
                    into[left..left + width].copy_from_slice(from);
                }
            }
            Ok(())
        };
        // A handle cannot cross threads, so each thread opens the file for itself.
        let (path, share) = (&self.path, blocks.len().div_ceil(rayon::current_num_threads()));
        blocks.into_par_iter().chunks(share.max(1)).try_for_each(|blocks| {
            let file = Self::open(path)?;
            let dataset = file.dataset(name)?;
            let filled = blocks.into_iter().try_for_each(|(row, block)| fill(&dataset, row, block));
            filled.map_err(|error| file.damaged(name, error))
        })?;
        Array::new([rows - first, columns], values).map_err(|error| self.error(name, error))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>, FileError> {
        let ([len], dataset) = (self.shape(name)?, self.dataset(name)?);
        if len.saturating_mul(dataset.element_size().max(64)) > MAX_TEXT {
            return Err(self.error(name, format!("needs over {MAX_TEXT} bytes, the limit")));
        }
        dataset.read_strings().map_err(|error| self.damaged(name, error))
    }

    /// Whether it is a list of complex numbers as h5py writes them, and the bytes in each part.
    pub fn complex_width(&self, name: &str) -> Option<usize> {
        self.shape::<1>(name).ok()?;
        let DatatypeMessage::Compound { size, members } =
            self.dataset(name).ok()?.datatype().ok()?
        else {
            return None;
        };
        let part =
            if size == 8 { DatatypeMessage::f32_type() } else { DatatypeMessage::f64_type() };
        let layout = members.iter().map(|member| (&*member.name, member.offset, &member.datatype));
        let fits = matches!(size, 8 | 16) && layout.eq([("r", 0, &part), ("i", size / 2, &part)]);
        fits.then_some(size as usize / 2)
    }

    pub fn complex(&self, name: &str) -> Result<Vec<Complex64>, FileError> {
        let dataset = self.dataset(name)?;
        let values: rust_hdf5::Result<Vec<_>> = match self.complex_width(name) {
            Some(4) => dataset.read_raw::<rust_hdf5::Complex32>().map(|values| {
                values.iter().map(|z| Complex64::new(z.re.into(), z.im.into())).collect()
            }),
            Some(_) => dataset
                .read_raw::<rust_hdf5::Complex64>()
                .map(|values| values.iter().map(|z| Complex64::new(z.re, z.im)).collect()),
            None => return Err(self.error(name, "is not a list of complex numbers")),
        };
        values.map_err(|error| self.damaged(name, error))
    }

    fn attribute(&self, name: &str, key: &str) -> Option<H5Attribute> {
        self.dataset(name).ok()?.attr(key).ok()
    }

    pub fn text_attribute(&self, name: &str, key: &str) -> Option<String> {
        self.attribute(name, key)?.read_string().ok()
    }

    pub fn number_attribute(&self, name: &str, key: &str) -> Option<f64> {
        self.attribute(name, key)?.read_numeric_as().ok()?.first().copied()
    }
}

fn numbers(dataset: &H5Dataset, start: &[u64], count: &[u64]) -> rust_hdf5::Result<Vec<f64>> {
    Ok(match dataset.datatype()? {
        DatatypeMessage::FixedPoint { signed: true, .. } => {
            let values = dataset.read_numeric_slice_as::<i64>(start, count)?;
            values.into_iter().map(|value| value as f64).collect()
        }
        DatatypeMessage::FixedPoint { .. } => {
            let values = dataset.read_numeric_slice_as::<u64>(start, count)?;
            values.into_iter().map(|value| value as f64).collect()
        }
        _ => dataset.read_numeric_slice_as(start, count)?,
    })
}
