//! The units that numbers may be written in.

use crate::{Error, Result};

/// What a unit measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// In hertz.
    Frequency,
    /// In seconds.
    Time,
    /// In kelvin.
    Temperature,
    /// In metres.
    Length,
    /// In ohms.
    Impedance,
}

use Dimension::*;

/// The base unit of each dimension comes first.
const UNITS: [(&str, f64, Dimension); 17] = [
    ("Hz", 1.0, Frequency),
    ("kHz", 1e3, Frequency),
    ("MHz", 1e6, Frequency),
    ("GHz", 1e9, Frequency),
    ("s", 1.0, Time),
    ("ms", 1e-3, Time),
    ("us", 1e-6, Time),
    ("ns", 1e-9, Time),
    ("min", 60.0, Time),
    ("h", 3600.0, Time),
    ("K", 1.0, Temperature),
    ("mK", 1e-3, Temperature),
    ("uK", 1e-6, Temperature),
    ("m", 1.0, Length),
    ("cm", 1e-2, Length),
    ("mm", 1e-3, Length),
    ("ohm", 1.0, Impedance),
];

impl Dimension {
    /// The symbol of the base unit.
    pub fn symbol(self) -> &'static str {
        UNITS.iter().find(|unit| unit.2 == self).map_or("", |unit| unit.0)
    }
}

/// The size of a unit in its base unit, and what it measures. A symbol all in capitals or all in
/// lower case is accepted too.
pub fn unit(symbol: &str) -> Result<(f64, Dimension)> {
    let matches = |known: &str| {
        [known.into(), known.to_lowercase(), known.to_uppercase()].contains(&symbol.to_owned())
    };
    let found = UNITS.iter().find(|unit| matches(unit.0)).map(|unit| (unit.1, unit.2));
    found.ok_or_else(|| Error::unknown("unit", symbol, UNITS.map(|unit| unit.0)))
}
