//! Models of the diffuse sky. Throughout, `x = freq / ref_freq`, and maps are equatorial and in
//! ring order, as [`HealpixMaps::sky`](crate::HealpixMaps::sky) gives them.

mod laws;
mod regions;
mod tabulated;

use rheplicant::{Array, Error, Field, Result, State};
use rheplicant_radio::{UniformSky, log_ratios};

pub use laws::{MomentSky, PowerLawSky, UniformMap};
pub use regions::RegionalSky;
pub use tabulated::TabulatedSky;

use crate::{HealpixMaps, Sky};

/// Where the microwave background is. Unlike the rest of a map, it does not scale with frequency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cmb {
    /// In neither the map nor the sky.
    #[default]
    Absent,
    /// In the map. It is taken out before the scaling, and put back after it.
    Included,
    /// Not in the map, and added after the scaling.
    Added,
}

impl Cmb {
    /// What a map holds of it, in kelvin.
    pub(crate) fn in_map(self) -> f64 {
        if self == Self::Included { UniformSky::CMB } else { 0.0 }
    }

    /// What the sky holds of it, in kelvin.
    pub(crate) fn in_sky(self) -> f64 {
        if self == Self::Absent { 0.0 } else { UniformSky::CMB }
    }

    fn added_to(self, sky: Sky, pixels: usize, state: &State) -> Sky {
        if self == Self::Absent { sky } else { sky + level(&self.in_sky().into(), pixels, state) }
    }
}

/// `ln x` for each channel.
fn logs(state: &State, ref_freq: f64) -> Result<Field> {
    Ok(Field::per_channel(log_ratios(state, ref_freq)?).to_device(state.device()))
}

fn separable(spectra: &Field, templates: &Field, state: &State) -> Sky {
    let [spectra, templates] = [spectra, templates].map(|f| f.to_device(state.device()).tensor());
    Sky::separable(spectra, templates)
}

/// The same spectrum in every pixel.
fn level(spectrum: &Field, pixels: usize, state: &State) -> Sky {
    let spectrum = spectrum.to_device(state.device()).expand([1, state.grid().shape()[1]]);
    Sky::separable(spectrum.tensor(), Array::full([1, pixels], 1.0).to_tensor(state.device()))
}

fn counted(values: usize) -> Result<usize> {
    if (1..=HealpixMaps::MAX_VALUES).contains(&values) {
        return Ok(values);
    }
    let expected = format!("1 to {}; change nside", HealpixMaps::MAX_VALUES);
    Err(Error::shape("the number of values in the sky's maps", values, expected))
}

/// The maps, if they have this shape and no blank pixel.
pub(crate) fn whole(name: &str, maps: Array, shape: [usize; 2]) -> Result<Array> {
    if maps.shape() != shape {
        let [found, expected] = [maps.shape(), shape].map(|[a, b]| format!("{a} x {b}"));
        return Err(Error::shape(name, found, expected));
    }
    match maps.values().iter().filter(|value| !value.is_finite()).count() {
        0 => Ok(maps),
        blanks => {
            Err(Error::setting(name, format!("blank in {blanks} places"), "whole; fill them"))
        }
    }
}
