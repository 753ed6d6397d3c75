//! Plots of twins and their posteriors, as SVG, and pages of them that open offline.
//!
//! Each plot is a function that returns a [`Figure`]. A [`Page`] collects figures, tables and text,
//! and [`FitReport`] makes the usual page of a fit.
//!
//! ```
//! use rheplicant::{Array, Grid, State, linspace};
//! use rheplicant_plot::{Colours, Page, Quantity, waterfall};
//!
//! let grid = Grid::new(linspace(0.0, 60.0, 8), linspace(60e6, 85e6, 16))?;
//! let state = State::new(&grid).cycle(["antenna", "load"]);
//! let data = Array::from_fn([8, 16], |sample, channel| (sample % 2 * channel) as f64);
//! let figure = waterfall(&state, &data, &Quantity::new("data", "K"), Colours::Sequential)?;
//! let page = Page::new("First light").section("Data").figure(figure, "One minute.");
//! assert!(page.html().contains("frequency (MHz)"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chart;
mod data;
mod figure;
mod latents;
mod page;
mod raster;
mod report;
mod samples;
mod scale;

pub use chart::{Chart, Ink};
pub use data::{pull_histogram, residual_spectrum, spectra, waterfall};
pub use figure::Figure;
pub use latents::{Band, latent, latent_pulls};
pub use page::Page;
pub use raster::Colours;
pub use report::{FitReport, Units, add_forecast, add_night};
pub use samples::{correlation_matrix, pairs, traces};
pub use scale::Quantity;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in making a plot.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The values do not fit their grid, or a name is unknown.
    #[error(transparent)]
    Input(#[from] rheplicant::Error),
    /// The model could not be evaluated.
    #[error(transparent)]
    Model(#[from] rheplicant_infer::Error),
    /// The plotting or image library failed.
    #[error("cannot draw the plot: {0}")]
    Drawing(String),
}

fn drawing(error: impl std::fmt::Display) -> Error {
    Error::Drawing(error.to_string())
}
