//! Devices set up for float64, and the choice between compiled and op-by-op execution.

use burn::tensor::{Device, FloatDType};

use crate::Error;

/// How a function is evaluated.
#[derive(Clone, Debug, Default)]
pub enum Execution {
    /// Traced and fused on the CPU. Code that cannot be traced runs op by op on [`cpu`].
    #[default]
    Compiled,
    /// One Burn operation at a time, on this device.
    OpByOp(Device),
}

/// Burn's `flex` CPU device, with float64 as its default precision.
///
/// Burn fixes a device's default when its first tensor is made, so call this before making tensors
/// of your own. This library names float64 whenever it makes one, whatever the default.
pub fn cpu() -> Device {
    static DEVICE: std::sync::OnceLock<Device> = std::sync::OnceLock::new();
    DEVICE.get_or_init(|| prefer_f64(Device::flex())).clone()
}

/// Burn's `ndarray` CPU device in float64, which needs the `ndarray` feature.
pub fn ndarray() -> Result<Device, Error> {
    #[cfg(feature = "ndarray")]
    #[expect(deprecated, reason = "Burn deprecates this backend, and we still support it")]
    return Ok(prefer_f64(Device::ndarray()));
    #[cfg(not(feature = "ndarray"))]
    Err(Error::MissingDevice("ndarray"))
}

pub(crate) fn prefer_f64(mut device: Device) -> Device {
    // This fails only when the default is already fixed, and it cannot be changed then.
    let _ = device.configure(FloatDType::F64);
    device
}
