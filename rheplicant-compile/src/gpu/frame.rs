//! A phase with its working memory: all that is needed to launch its kernels.

use std::collections::HashMap;
use std::sync::Arc;

use cubecl::wgpu::wgpu;

use super::memory::{Block, VALUE};
use super::plan::{Kernel, Operand, Phase, Plan};
use super::transfer::{Request, bytes_in};
use super::{ADDRESS_BYTES, Gpu};
use crate::Error;
use crate::schedule::Slot;

/// Lists of addresses start at multiples of this many, as any device allows.
const LIST_ALIGN: usize = 32;
/// A long run is submitted in pieces of about this many kernels, so the device need not wait.
const PIECE: usize = 256;

/// A block, and a byte in it, for each slot that is not the frame's own.
pub(super) type Bindings<'a> = Vec<(Slot, &'a Block, usize)>;

pub(super) struct Frame {
    gpu: Gpu,
    pub count: Option<usize>,
    phase: Arc<Phase>,
    rooms: Vec<(Slot, Block)>,
    /// For the first step of an iteration, and for the later ones in each direction.
    lists: Vec<AddressLists>,
    /// The commands of the next call, with the address and length of what they read. They were
    /// written while the device was busy with the last.
    ready: Option<((u64, usize), Request)>,
}

/// The addresses of every kernel's arguments, on the device.
struct AddressLists {
    buffer: wgpu::Buffer,
    group: wgpu::BindGroup,
    /// The addresses of the bindings that they were made for.
    bound: Option<Vec<u64>>,
    /// The buffers that they point into.
    touched: Vec<wgpu::Buffer>,
}

impl Frame {
    pub fn new(plan: &Plan, count: Option<usize>) -> Result<Self, Error> {
        let (phase, shared) = (plan.phase(count)?, &plan.layout.rooms);
        let hot = shared.iter().enumerate().filter(|(_, room)| room.hot && count.is_some());
        let lens = hot
            .map(|(index, room)| (index, room.len))
            .chain((shared.len()..).zip(phase.scratch.iter().copied()));
        let room = |(index, len): (usize, usize)| {
            Ok((Slot::Room(index), plan.gpu.allocate(len * count.unwrap_or(1))?))
        };
        let rooms = lens.map(room).collect::<Result<_, Error>>()?;
        Ok(Self { gpu: plan.gpu, count, phase, rooms, lists: Vec::new(), ready: None })
    }

    /// Points the kernels of one `turn` at `bindings`. The turns must be bound in order.
    pub fn bind(&mut self, turn: usize, bindings: &Bindings) {
        if turn == self.lists.len() {
            self.lists.push(AddressLists::new(self.gpu, &self.phase));
        }
        let lists = &mut self.lists[turn];
        let bound =
            || bindings.iter().map(|(_, block, start)| block.region.address + *start as u64);
        if lists.bound.as_ref().is_some_and(|old| bound().eq(old.iter().copied())) {
            return;
        }
        let own = self.rooms.iter().map(|(slot, block)| (*slot, (block, 0)));
        let slots: HashMap<_, _> = own
            .chain(bindings.iter().map(|&(slot, block, start)| (slot, (block, start))))
            .collect();
        let (mut addresses, mut touched) = (Vec::new(), Vec::new());
        for kernel in self.phase.waves.iter().flatten() {
            let end = addresses.len() + list_len(kernel);
            for (operand, skip) in &kernel.operands {
                let (Block { region, .. }, start) = match operand {
                    Operand::Fixed(block) => (&**block, 0),
                    Operand::Slot(slot) => slots[slot],
                };
                addresses.push(region.address + (start + skip * VALUE) as u64);
                if !touched.contains(&region.buffer) {
                    touched.push(region.buffer.clone());
                }
            }
            addresses.resize(end, 0);
        }
        self.gpu.0.queue.write_buffer(&lists.buffer, 0, bytemuck::cast_slice(&addresses));
        self.ready.take_if(|_| lists.touched != touched);
        (lists.bound, lists.touched) = (Some(bound().collect()), touched);
    }

    /// Queues `steps` runs. The first takes turn 0, and the others take turns 1 and 2 alternately.
    pub fn queue(&self, steps: usize) -> Result<(), Error> {
        let piece = PIECE.div_ceil(self.phase.waves.iter().map(Vec::len).sum::<usize>().max(1));
        let mut pieces =
            (0..steps).step_by(piece).map(|first| self.encode(first..steps.min(first + piece)));
        pieces.try_for_each(|piece| self.gpu.submit(piece.finish()).map(drop))
    }

    /// Runs once and reads `source` back, in one submission.
    pub fn call(&mut self, source: &Block, outputs: &mut [&mut [f64]]) -> Result<(), Error> {
        let wanted = (source.region.address, bytes_in(outputs));
        let ready = self.ready.take().filter(|(made_for, _)| *made_for == wanted);
        let (request, mut next) = (|| source.request(self.encode(0..1), 0..wanted.1), None);
        let now = ready.map_or_else(request, |(_, ready)| ready);
        source.read_by(now, || next = Some((wanted, request())), outputs)?;
        self.ready = next;
        Ok(())
    }

    fn encode(&self, steps: std::ops::Range<usize>) -> wgpu::CommandEncoder {
        let mut encoder = self.gpu.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        steps.for_each(|step| {
            self.lists[if step == 0 { 0 } else { 2 - step % 2 }].dispatch(&self.phase, &mut pass)
        });
        drop(pass);
        encoder
    }
}

/// The room that a kernel's list takes. CubeCL expects one more address, which is never followed.
fn list_len(kernel: &Kernel) -> usize {
    (kernel.operands.len() + 1).next_multiple_of(LIST_ALIGN)
}

impl AddressLists {
    fn new(gpu: Gpu, phase: &Phase) -> Self {
        let bytes = phase.waves.iter().flatten().map(list_len).sum::<usize>() * size_of::<u64>();
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let buffer = gpu.buffer((bytes + ADDRESS_BYTES) as u64, usage);
        let size = wgpu::BufferSize::new(ADDRESS_BYTES as u64);
        let resource =
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &buffer, offset: 0, size });
        let group = gpu.0.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &gpu.0.addresses,
            entries: &[wgpu::BindGroupEntry { binding: 0, resource }],
        });
        Self { buffer, group, bound: None, touched: Vec::new() }
    }

    fn dispatch(&self, phase: &Phase, pass: &mut wgpu::ComputePass) {
        let mut start = 0;
        for wave in &phase.waves {
            // wgpu cannot see what a kernel reaches by address, so it is told where to wait.
            let state = wgpu::BufferUses::STORAGE_READ_WRITE;
            let barriers =
                self.touched.iter().map(|buffer| wgpu::BufferTransition { buffer, state });
            pass.transition_resources(barriers, std::iter::empty());
            for kernel in wave {
                pass.set_pipeline(&kernel.pipeline);
                pass.set_bind_group(0, &self.group, &[(start * size_of::<u64>()) as u32]);
                pass.dispatch_workgroups(kernel.cubes[0], kernel.cubes[1], 1);
                start += list_len(kernel);
            }
        }
    }
}
