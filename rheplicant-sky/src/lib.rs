//! Skies seen through beams: spherical harmonics, projectors, and map and beam files.
//!
//! A [`SkyModel`] gives a map for each channel, a [`Projector`] turns maps into a waterfall, and
//! [`SkySource`] joins the two into an operator. Maps are HEALPix maps in RING order and equatorial
//! coordinates, in kelvin, with a row for each channel.

mod antenna;
mod beam;
mod chromaticity;
mod compact;
mod filter;
mod harmonics;
mod healpix;
mod horizon;
mod map_solver;
mod maps;
mod models;
mod patterns;
mod projectors;
mod rotation;
mod sidereal;
mod sky;
mod source;

pub use antenna::{Antenna, Scan};
pub use beam::Beam;
pub use chromaticity::ChromaticityCorrection;
pub use compact::{CompactSource, CompactSources};
pub use filter::SkyFilter;
pub use harmonics::{Alm, PixelSums, Sphere};
pub use healpix::Healpix;
pub use horizon::truncate_at_horizon;
pub use maps::{Frame, HealpixMaps, MapLabel, MapOptions, PixelOrder};
pub use models::{Cmb, MomentSky, PowerLawSky, RegionalSky, TabulatedSky, UniformMap};
pub use patterns::{FarField, PowerPattern, beam_files};
pub use projectors::{
    DriftScan, GeneralPointing, LST, MatrixProjector, POINTING, Projector, SELFROT, sidereal_times,
};
pub use rotation::{Pointing, Rotation};
pub use sidereal::lst_deg;
pub use sky::{FreeSky, Sky, SkyModel};
pub use source::SkySource;
