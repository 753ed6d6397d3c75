//! Linear maps from the sky in each channel to a waterfall.

mod contract;
mod coords;
mod drift;
mod general;
mod m_modes;
mod matrix;
mod view;

use burn::module::{Module, ModuleDisplay};
use burn::tensor::Tensor;
use rheplicant::{Error, Result, State};

pub use coords::{LST, POINTING, SELFROT, sidereal_times};
pub(crate) use coords::{pointings, require_latitude};
pub use drift::DriftScan;
pub use general::GeneralPointing;
pub use matrix::MatrixProjector;

/// A linear map from N maps to a waterfall of T samples by N channels. Channels do not mix.
///
/// Tensors are on the state's device.
pub trait Projector: Module + ModuleDisplay + Sync + 'static {
    /// The pixels in a map.
    fn pixels(&self) -> usize;

    /// The waterfall of a map for each channel, or of one for all, in rows.
    fn forward(&self, maps: Tensor<2>, state: &State) -> Result<Tensor<2>>;

    /// The exact transpose: a map for each channel of a waterfall.
    fn adjoint(&self, data: Tensor<2>, state: &State) -> Result<Tensor<2>>;

    /// The waterfall of each row of `templates`, taken as the sky in every channel.
    fn forward_each(&self, templates: Tensor<2>, state: &State) -> Result<Vec<Tensor<2>>> {
        rows(templates).map(|template| self.forward(template, state)).collect()
    }
}

fn rows(x: Tensor<2>) -> impl Iterator<Item = Tensor<2>> {
    (0..x.dims()[0]).map(move |row| x.clone().narrow(0, row, 1))
}

pub(crate) fn check_maps(maps: &Tensor<2>, channels: usize, pixels: usize) -> Result<()> {
    let [count, len] = maps.dims();
    if len != pixels {
        let expected = format!("{pixels} pixels long; give the projector the sky's nside");
        return Err(Error::shape("each map of the sky", format!("{len} pixels long"), expected));
    }
    check_channels("the sky", count, channels)
}

fn check_channels(what: &str, count: usize, channels: usize) -> Result<()> {
    if count == 1 || count == channels {
        return Ok(());
    }
    let expected = format!("given for each of the grid's {channels} channels, or once for all");
    Err(Error::shape(what, format!("given for {count} channels"), expected))
}

fn check_data(data: &Tensor<2>, state: &State) -> Result<()> {
    if data.dims() == state.grid().shape() {
        return Ok(());
    }
    let [found, expected] = [data.dims(), state.grid().shape()].map(|[t, n]| format!("{t} x {n}"));
    Err(Error::shape("the waterfall", found, format!("{expected}, as the grid is")))
}
