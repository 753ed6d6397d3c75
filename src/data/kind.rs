//! What kind of file a path is, so that none is read as another.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{file_size, unreadable};
use crate::failure::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Array,
    Hdf5,
    Weights,
    Touchstone,
    Maps,
    FarField,
    Json,
    Experiment,
    Report,
    Table,
}

impl Kind {
    /// By its first bytes, or else its suffix, or else a Touchstone header.
    pub fn of(path: &Path) -> Result<Self> {
        file_size(path)?;
        let mut start = Vec::new();
        let read = File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut start));
        read.map_err(|error| unreadable(path, error))?;
        let suffix = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        Ok(match (&start[..], suffix.as_bytes()) {
            ([0x93, b'N', b'U', b'M', b'P', b'Y', ..], _) => Self::Array,
            ([0x89, b'H', b'D', b'F', ..], _) => Self::Hdf5,
            _ if start.starts_with(b"SIMPLE  =") => Self::Maps,
            ([b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..], _) => {
                let remedy = "unpack it, or export the sheet as CSV";
                return Err(Failure::in_file(
                    path,
                    format!("it is an archive or a workbook; {remedy}"),
                ));
            }
            (_, b"npy") => Self::Array,
            (_, b"h5" | b"hdf5" | b"hd5f" | b"nc") => Self::Hdf5,
            (_, b"fits" | b"fit") => Self::Maps,
            (_, b"bpk") => Self::Weights,
            (_, b"ts" | [b's', b'0'..=b'9', .., b'p']) => Self::Touchstone,
            (_, b"json") => Self::Json,
            (_, b"toml") => Self::Experiment,
            (_, b"html") => Self::Report,
            _ if String::from_utf8_lossy(&start).lines().any(is_touchstone) => Self::Touchstone,
            _ if is_far_field(&start) => Self::FarField,
            _ => Self::Table,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Array => "NumPy array",
            Self::Hdf5 => "HDF5 file",
            Self::Weights => "file of weights",
            Self::Touchstone => "Touchstone sweep",
            Self::Maps => "HEALPix FITS file",
            Self::FarField => "CST far field",
            Self::Json => "JSON result",
            Self::Experiment => "experiment file",
            Self::Report => "HTML report",
            Self::Table => "table",
        }
    }

    /// The refusal of a file of this kind, where `wanted` is needed.
    pub fn misplaced(self, path: &Path, wanted: &str) -> Failure {
        let name = self.name();
        Failure::in_file(path, format!("this is the wrong kind of file ({name}); give {wanted}"))
    }
}

fn is_far_field(start: &[u8]) -> bool {
    // Without its zero bytes, a header in UTF-16 reads as it does in UTF-8.
    rheplicant_sky::FarField::is_export(&String::from_utf8_lossy(start).replace('\0', ""))
}

fn is_touchstone(line: &str) -> bool {
    let line = line.trim_start_matches('\u{FEFF}').trim().to_ascii_uppercase();
    let options: Vec<_> = line.strip_prefix('#').unwrap_or_default().split_whitespace().collect();
    let sets = [&["HZ", "KHZ", "MHZ", "GHZ"][..], &["S", "Y", "Z"], &["RI", "MA", "DB"]];
    let is_given = |set: &&[&str]| options.iter().take(3).any(|word| set.contains(word));
    line.starts_with("[VERSION]") || sets.iter().all(is_given)
}
