//! Devices set up for float64, and the choice between compiled and op-by-op execution.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{DType, Device, FloatDType, Tensor};

use crate::{Error, Gpu};

/// How a function is evaluated.
#[derive(Clone, Debug, Default)]
pub enum Execution {
    /// Traced and fused on the CPU. Code that cannot be traced runs op by op on [`cpu`].
    #[default]
    Compiled,
    /// Traced and fused on a GPU, in float64. Code that cannot be traced runs op by op on [`cpu`].
    Gpu(Gpu),
    /// One Burn operation at a time, on this device. That is in float32 on a wgpu device.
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

/// Compiled execution on the GPU, in float64. It needs the `wgpu` feature and a Vulkan driver.
///
/// A software adapter is refused unless the variable `RHEPLICANT_SOFTWARE_GPU` is 1.
pub fn gpu() -> Result<Execution, Error> {
    crate::gpu::open().map(Execution::Gpu)
}

/// Of a machine's `n` cards, this process will open the one numbered `number % n`. Call it before
/// [`gpu`]; it is for processes that share a machine.
pub fn prefer_gpu(number: usize) {
    _ = PREFERRED_GPU.set(number);
}

pub(crate) static PREFERRED_GPU: std::sync::OnceLock<usize> = std::sync::OnceLock::new();

/// Burn's wgpu device, for running op by op in float32. It needs the `wgpu` feature.
pub fn gpu_f32() -> Result<Device, Error> {
    crate::gpu::open_f32().map(|(device, _)| device)
}

/// The precision of this library's tensors on `device`.
///
/// It is float32 on a wgpu device, where Burn's float64 `sin`, `exp` and others are silently wrong.
pub fn precision(device: &Device) -> FloatDType {
    if crate::gpu::is_wgpu(device) { FloatDType::F32 } else { FloatDType::F64 }
}

/// `tensor` on `device`, in the [`precision`] that it has there.
pub fn moved<const D: usize>(tensor: Tensor<D>, device: &Device) -> Tensor<D> {
    // Any cast is made off the GPU, which may have no float64.
    match precision(device) {
        FloatDType::F64 => cast(tensor.to_device(device), FloatDType::F64),
        single => cast(tensor, single).to_device(device),
    }
}

/// `tensor` in the [`precision`] of the device that it is on.
pub fn settled<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    let precision = precision(&tensor.device());
    cast(tensor, precision)
}

/// `module`, ready to be moved to `device`: in float32 if that is the [`precision`] there.
pub fn fit_for<M: Module>(module: M, device: &Device) -> M {
    if precision(device) == FloatDType::F32 { module.map(&mut Narrow) } else { module }
}

struct Narrow;

impl ModuleMapper for Narrow {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| match tensor.dtype() {
            DType::F32 => tensor,
            // A parameter that is being trained must stay a leaf.
            _ if tensor.is_require_grad() => tensor.cast(DType::F32).detach().require_grad(),
            _ => tensor.cast(DType::F32),
        })
    }
}

/// A cast that leaves a parameter a leaf if it changes nothing.
fn cast<const D: usize>(tensor: Tensor<D>, precision: FloatDType) -> Tensor<D> {
    if tensor.dtype() == precision.into() { tensor } else { tensor.cast(precision) }
}

impl Execution {
    /// Refuses float32 for `what`, which its rounding would spoil.
    pub fn require_f64(&self, what: &'static str) -> Result<(), Error> {
        match self {
            Self::OpByOp(device) if precision(device) != FloatDType::F64 => {
                Err(Error::NeedsFloat64(what))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for Execution {
    /// The device, with the adapter's name if it is a GPU.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Compiled => write!(f, "CPU"),
            Self::Gpu(gpu) => write!(f, "GPU ({})", gpu.name()),
            Self::OpByOp(device) if crate::gpu::is_wgpu(device) => {
                let name = crate::gpu::open_f32().map_or_else(|_| "wgpu".into(), |(_, name)| name);
                write!(f, "GPU ({name}), op by op in float32")
            }
            Self::OpByOp(_) => write!(f, "CPU, op by op"),
        }
    }
}

pub(crate) fn prefer_f64(mut device: Device) -> Device {
    // This fails only when the default is already fixed, and it cannot be changed then.
    let _ = device.configure(FloatDType::F64);
    device
}
