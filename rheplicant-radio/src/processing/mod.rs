//! What is done to a waterfall once it is recorded: flagging, averaging, calibration and filters.
//!
//! A stage that changes the data also sets the state's weights, if the noise that is left can be
//! taken as independent. A fit refuses a stage that does not.

mod averaging;
mod bins;
mod calibration;
mod filters;
mod flagging;
mod surface;
mod tracking;
mod windows;

pub use averaging::Averaging;
pub use bins::{Bins, SIDEREAL_DAY};
pub use calibration::{ApplyCalibration, SwitchRatio};
pub use filters::{FilterMode, FourierFilter, SiderealFilter};
pub use flagging::{SurfaceFlagger, ThresholdFlagger};
pub use tracking::ToneCalibration;
