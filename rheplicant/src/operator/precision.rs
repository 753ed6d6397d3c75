//! Keeps float64 parameters off a wgpu device, where Burn's functions of them are silently wrong.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::{DType, Device, FloatDType, Tensor};

use crate::device;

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

/// `module`, ready to be moved to `device`.
pub(crate) fn fit_for<M: Module>(module: M, device: &Device) -> M {
    if device::precision(device) == FloatDType::F32 { module.map(&mut Narrow) } else { module }
}
