//! Skies seen through patterns.

mod maps;
mod patterns;
mod sidereal;

pub use maps::{Frame, HealpixMaps, MapLabel, MapOptions, PixelOrder};
pub use patterns::{FarField, PowerPattern, beam_files};
pub use sidereal::lst_deg;
