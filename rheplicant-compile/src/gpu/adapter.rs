//! Opens Burn's wgpu device, and makes sure that its float64 arithmetic can be trusted.

use std::sync::OnceLock;

use burn::backend::DispatchDevice;
use burn::tensor::{Device, DeviceKind, Tensor};
use cubecl::wgpu::{WgpuSetup, wgpu};

use super::Gpu;
use crate::{Error, Execution, Function, Port, trace};

const SOFTWARE: &str = "RHEPLICANT_SOFTWARE_GPU";

pub(crate) fn is_wgpu(device: &Device) -> bool {
    matches!(device.clone().without_autodiff().as_dispatch(), DispatchDevice::Cube(_))
}

/// Burn opens a device once in a process.
fn adapter() -> Result<&'static (Device, WgpuSetup), Error> {
    static ADAPTER: OnceLock<Result<(Device, WgpuSetup), Error>> = OnceLock::new();
    let open = || {
        let opened = trace::guarded(|| {
            Device::wgpu_options().device_kind(card()).init_with_setup().map_err(|e| e.to_string())
        });
        let (device, setup) =
            opened.unwrap_or_else(|panic| Err(panic.to_string())).map_err(|reason| {
                Error::NoGpu(format!("none was found ({reason}). Install the card's Vulkan driver"))
            })?;
        let info = setup.adapter.get_info();
        if info.device_type == wgpu::DeviceType::Cpu
            && std::env::var_os(SOFTWARE).is_none_or(|value| value != "1")
        {
            return Err(Error::NoGpu(format!(
                "the only adapter, {}, is software and is slower than the CPU device. Install the card's Vulkan driver, set {SOFTWARE}=1 to test with it",
                info.name
            )));
        }
        Ok((device, setup))
    };
    ADAPTER.get_or_init(open).as_ref().map_err(Clone::clone)
}

fn card() -> DeviceKind {
    let Some(number) = crate::device::PREFERRED_GPU.get() else { return DeviceKind::default() };
    let instance = wgpu::Instance::default();
    let adapters = cubecl::future::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
    let is_card =
        |found: &&wgpu::Adapter| found.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    let own = number.checked_rem(adapters.iter().filter(is_card).count());
    own.map_or(DeviceKind::default(), DeviceKind::DiscreteGpu)
}

/// The device for float32, and its name.
pub(crate) fn open_f32() -> Result<(Device, String), Error> {
    adapter().map(|(device, setup)| (device.clone(), setup.adapter.get_info().name))
}

pub(crate) fn open() -> Result<Gpu, Error> {
    static GPU: OnceLock<Result<Gpu, Error>> = OnceLock::new();
    let open = || {
        let WgpuSetup { adapter, device, queue, backend, .. } = &adapter()?.1;
        let name = adapter.get_info().name;
        if let Some(reason) = lack(*backend, device.features()) {
            return Err(Error::NoFloat64 { adapter: name, reason });
        }
        let gpu = Gpu::new(name.clone(), device.clone(), queue.clone());
        match fault(gpu) {
            Ok(None) => Ok(gpu),
            Ok(Some(reason)) | Err(Error::Gpu(reason)) => {
                Err(Error::NoFloat64 { adapter: name, reason })
            }
            Err(error) => Err(error),
        }
    };
    GPU.get_or_init(open).clone()
}

/// What an adapter lacks for float64 kernels.
fn lack(backend: wgpu::Backend, features: wgpu::Features) -> Option<String> {
    if backend != wgpu::Backend::Vulkan {
        return Some(format!("it is reached through {backend:?}, not Vulkan"));
    }
    let needed = wgpu::Features::SHADER_F64 | wgpu::Features::SHADER_INT64;
    (!features.contains(needed)).then(|| "it has no 64-bit numbers".into())
}

/// Vulkan lets a driver divide and take roots coarsely, and flush subnormals to zero. This looks for
/// those faults, and for lost NaNs, in a few results that the CPU also computes.
fn fault(gpu: Gpu) -> Result<Option<String>, Error> {
    let x = [0.1, 3.0, 77.7, 700.0, 1e-310, 1e22, 0.0, -720.0, f64::INFINITY, f64::NAN];
    let run = |execution: Execution| {
        let body = |x: &[Tensor<2>], _: &Device| {
            let x = || x[0].clone();
            Ok(vec![(x() + 1.0) / (x() + 2.5), x().sqrt(), x().exp(), x().clamp(-1.0, 1.0)])
        };
        Function::<Error>::new(vec![Port::hot([1, x.len()])], &execution, body)?
            .runner()
            .evaluate(&[&x])
    };
    let results = ["a ratio", "the root", "the exponential", "a clamp"]
        .into_iter()
        .zip(run(Execution::Gpu(gpu))?);
    for ((name, found), right) in results.zip(run(Execution::Compiled)?) {
        for ((&found, &right), x) in found.values().iter().zip(right.values()).zip(x) {
            if found.to_bits().abs_diff(right.to_bits()) > 2 && !(found.is_nan() && right.is_nan())
            {
                return Ok(Some(format!("it gives {found:e} as {name} of {x:e}, not {right:e}")));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_without_float64_is_refused_with_the_way_to_float32() {
        let reason = lack(wgpu::Backend::Metal, wgpu::Features::SHADER_INT64).unwrap();
        let message = Error::NoFloat64 { adapter: "Apple M3".into(), reason }.to_string();
        assert!(
            ["Apple M3", "Metal", "--device gpu-f32"].iter().all(|part| message.contains(part))
        );
        assert!(lack(wgpu::Backend::Vulkan, wgpu::Features::SHADER_INT64).is_some());
    }

    /// It destroys the process's one device, so no other test in this binary may use that.
    #[test]
    fn a_lost_device_is_an_error() {
        let (gpu, row) = (open().unwrap(), [crate::Array::row([1.0, 2.0]).into()]);
        let twice = |x: &[Tensor<2>], _: &Device| Ok(vec![x[0].clone() * 2.0]);
        let function =
            Function::<Error>::new(vec![Port::hot([1, 2])], &Execution::Gpu(gpu), twice).unwrap();
        let mut runner = function.runner();
        assert_eq!(runner.evaluate(&[&[1.0, 2.0]]).unwrap()[0].values(), [2.0, 4.0]);
        let earlier = runner.map(&row).unwrap();
        gpu.0.device.destroy();
        let batch = function.runner().map(&row).and_then(|batch| batch[0].read());
        for result in [
            runner.evaluate(&[&[3.0, 4.0]]).map(drop),
            batch.map(drop),
            earlier[0].read().map(drop),
        ] {
            assert!(matches!(result, Err(Error::Gpu(_))), "{result:?}");
        }
    }
}
