//! Skies seen through patterns.

mod patterns;
mod maps;
mod sidereal;

pub use patterns::{PowerPattern, FarField, beam_files};
pub use maps::{Frame, HealpixMaps, MapLabel, MapOptions, PixelOrder};
pub use sidereal::lst_deg;
