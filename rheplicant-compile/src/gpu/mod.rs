//! The GPU executor.
//!
//! `encode` writes each group of a schedule as a `pass`, in the `code` that `compile` hands to
//! CubeCL. A `plan` holds a program's kernels, and a `machine` launches them, through its
//! `frame`s, on Burn's wgpu device. CubeCL's own launcher is not used: it would take the SPIR-V
//! without the changes in `spirv`.
#![expect(unsafe_code, reason = "wgpu cannot check the SPIR-V that it is given")]

mod adapter;
mod code;
mod compile;
mod encode;
mod frame;
mod functions;
mod machine;
mod memory;
mod pass;
mod plan;
mod rows;
mod spirv;
mod transfer;

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cubecl::wgpu::wgpu;

pub(crate) use adapter::{is_wgpu, open, open_f32};
pub(crate) use machine::Machine;
pub(crate) use plan::Plan;
pub(crate) use rows::Rows;

use crate::{Error, trace};
use code::Code;

/// The bytes of a kernel's list of addresses. Every Vulkan device allows a uniform buffer this long.
const ADDRESS_BYTES: usize = 16_384;
/// The most submissions that may wait for the device, and the most kernels that are remembered.
const MAX_QUEUED: usize = 8;
const MAX_KERNELS: usize = 4096;
/// A result is watched for this long before the thread sleeps, since waking takes about 25 us.
const WATCH: Duration = Duration::from_millis(2);

/// A GPU that computes in float64. [`device::gpu`](crate::device::gpu) finds it.
#[derive(Clone, Copy)]
pub struct Gpu(&'static Context);

struct Context {
    name: String,
    is_software: bool,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The most values in one array.
    max_len: usize,
    addresses: wgpu::BindGroupLayout,
    memory: memory::Memory,
    /// Buffers that the host can read.
    outboxes: Mutex<Vec<wgpu::Buffer>>,
    kernels: Mutex<HashMap<Arc<Code>, wgpu::ComputePipeline>>,
    queued: Mutex<VecDeque<wgpu::SubmissionIndex>>,
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gpu({})", self.name())
    }
}

impl Gpu {
    /// The adapter's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    fn new(name: String, device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let limits = device.limits();
        let bytes = limits.max_buffer_size.min(limits.max_storage_buffer_binding_size);
        let entry = wgpu::BindGroupLayoutEntry {
            binding: 0,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Uniform,
                has_dynamic_offset: true,
                min_binding_size: None,
            },
            count: None,
        };
        let layout = wgpu::BindGroupLayoutDescriptor { label: None, entries: &[entry] };
        Self(Box::leak(Box::new(Context {
            // Some drivers find an element by a signed 32-bit offset in bytes.
            max_len: 1 << (bytes.saturating_add(256).min(1 << 31) as usize / memory::VALUE).ilog2(),
            is_software: device.adapter_info().device_type == wgpu::DeviceType::Cpu,
            addresses: device.create_bind_group_layout(&layout),
            memory: Default::default(),
            outboxes: Mutex::default(),
            kernels: Mutex::default(),
            queued: Mutex::default(),
            name,
            device,
            queue,
        })))
    }

    /// Runs a job that uses the device. wgpu reports most faults by panicking.
    fn guarded<T>(self, job: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        trace::guarded(job).map_err(|error| match error {
            Error::Panic(reason) => Error::Gpu(reason),
            other => other,
        })?
    }

    fn buffer(self, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.0.device.create_buffer(&descriptor)
    }

    fn encoder(self) -> wgpu::CommandEncoder {
        self.0.device.create_command_encoder(&Default::default())
    }

    /// Queues work. It waits only if the device has fallen far behind.
    fn submit(self, commands: wgpu::CommandBuffer) -> Result<wgpu::SubmissionIndex, Error> {
        let index = self.0.queue.submit([commands]);
        let mut queued = lock(&self.0.queued);
        queued.push_back(index.clone());
        let overdue = (queued.len() > MAX_QUEUED).then(|| queued.pop_front()).flatten();
        drop(queued);
        overdue.map_or(Ok(()), |overdue| self.wait(overdue)).map(|()| index)
    }

    /// The message that is sent when a submission is done.
    fn wait_for<T>(self, index: wgpu::SubmissionIndex, message: &Receiver<T>) -> Result<T, Error> {
        lock(&self.0.queued).clear();
        // A software adapter needs the processor that watching would take.
        let start = Instant::now();
        while !self.0.is_software && start.elapsed() < WATCH {
            self.0.device.poll(wgpu::PollType::Poll).map_err(Error::lost)?;
            if let Ok(message) = message.try_recv() {
                return Ok(message);
            }
        }
        self.wait(index)?;
        message.recv().map_err(Error::lost)
    }

    fn wait(self, index: wgpu::SubmissionIndex) -> Result<(), Error> {
        let wait = wgpu::PollType::Wait { submission_index: Some(index), timeout: None };
        self.0.device.poll(wait).map(drop).map_err(Error::lost)
    }

    /// The pipeline of each kernel. New ones are compiled side by side.
    fn pipelines(self, codes: &[Arc<Code>]) -> Result<Vec<wgpu::ComputePipeline>, Error> {
        let mut kernels = lock(&self.0.kernels);
        if kernels.len() > MAX_KERNELS {
            kernels.clear();
        }
        let new: std::collections::HashSet<_> =
            codes.iter().filter(|code| !kernels.contains_key(*code)).collect();
        // Not on the thread pool, whose idle threads would take up jobs that wait for this lock.
        let (workers, jobs) =
            (rayon::current_num_threads().min(new.len()), Mutex::new(new.into_iter()));
        let (sender, built) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(|| {
                    while let Some(code) = { lock(&jobs).next() } {
                        _ = sender.send((code.clone(), self.guarded(|| self.pipeline(code))));
                    }
                });
            }
        });
        for (code, pipeline) in built.try_iter() {
            kernels.insert(code, pipeline?);
        }
        Ok(codes.iter().map(|code| kernels[code].clone()).collect())
    }

    fn pipeline(self, code: &Code) -> Result<wgpu::ComputePipeline, Error> {
        if code.arguments.len() >= ADDRESS_BYTES / size_of::<u64>() {
            return Err(Error::Gpu(format!("one step uses {} arrays", code.arguments.len())));
        }
        let (device, words) = (&self.0.device, compile::compile(code).map_err(Error::Gpu)?);
        let entry_points = [wgpu::PassthroughShaderEntryPoint {
            name: compile::ENTRY_POINT.into(),
            workgroup_size: (code.units as u32, 1, 1),
        }];
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            spirv: Some(words.into()),
            entry_points: entry_points[..].into(),
            ..Default::default()
        };
        // SAFETY: CubeCL made the module. Its indices come from the shapes that size its arrays,
        // and from tables that the program's builder checked, never from the values computed.
        let module = unsafe { device.create_shader_module_passthrough(descriptor) };
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&self.0.addresses)],
            ..Default::default()
        });
        Ok(device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: Some(compile::ENTRY_POINT),
            compilation_options: Default::default(),
            cache: None,
        }))
    }
}

impl Error {
    fn lost(reason: impl std::fmt::Display) -> Self {
        Self::Gpu(format!("the device was lost ({reason})"))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
