//! One thread's device memory for a plan, and the launching of the plan's kernels.
//!
//! A whole call is one submission: the inputs go up, the kernels run, and the outputs come back.

use std::collections::HashMap;
use std::sync::Arc;

use cubecl::wgpu::wgpu;

use super::code::Argument;
use super::memory::{Block, VALUE};
use super::plan::{Phase, Plan};
use super::{ADDRESS_BYTES, Gpu, Rows};
use crate::batch::Store;
use crate::schedule::Slot;
use crate::{Array, Batch, Error};

/// Lists of addresses start at multiples of this many, as any device allows.
const LIST_ALIGN: usize = 32;
/// A long run is submitted in pieces of about this many kernels, so the device need not wait.
const PIECE: usize = 256;

/// A block, and a byte in it, for each slot that a launch may name.
type Bindings<'a> = HashMap<Slot, (&'a Block, usize)>;

pub(crate) struct Machine {
    plan: Arc<Plan>,
    slow: Vec<Option<Array>>,
    /// The device's copies of the slow inputs, and the results of the slow work.
    kept: HashMap<Slot, Arc<Block>>,
    stale: bool,
    /// The slow phase, and the hot one for each of the last few batch sizes.
    frames: Vec<Frame>,
    /// The inputs and the outputs of a single call, each end to end.
    ends: Option<Arc<[Block; 2]>>,
}

/// A phase, with its working memory.
struct Frame {
    count: Option<usize>,
    phase: Arc<Phase>,
    rooms: Vec<(Slot, Block)>,
    /// For the first step of an iteration, and for the later ones in each direction.
    lists: [Option<AddressLists>; 3],
}

/// The addresses of every kernel's arguments, on the device.
struct AddressLists {
    addresses: Vec<u64>,
    buffer: wgpu::Buffer,
    group: wgpu::BindGroup,
    /// The buffers that they point into.
    touched: Vec<wgpu::Buffer>,
}

impl Clone for Machine {
    fn clone(&self) -> Self {
        Self::new(self.plan.clone(), self.slow.clone())
    }
}

impl Machine {
    pub fn new(plan: Arc<Plan>, slow: Vec<Option<Array>>) -> Self {
        Self { plan, slow, kept: HashMap::new(), stale: true, frames: Vec::new(), ends: None }
    }

    pub fn set(&mut self, index: usize, value: Array) {
        self.slow[index] = Some(value);
        self.stale = true;
    }

    pub fn run(&mut self, inputs: &[&[f64]], outputs: &mut [&mut [f64]]) -> Result<(), Error> {
        let (gpu, plan) = (self.plan.gpu, self.plan.clone());
        gpu.guarded(|| {
            let inputs_at = plan.inputs.iter().map(|&(index, len)| (Slot::Input(index), len));
            let outputs_at = (0..).map(Slot::Output).zip(plan.outputs.iter().copied());
            let slots: [Vec<_>; 2] = [inputs_at.collect(), outputs_at.collect()];
            let block = |end: usize| gpu.allocate(slots[end].iter().map(|(_, len)| len).sum());
            let ends = match &self.ends {
                Some(ends) => ends.clone(),
                None => self.ends.insert([block(0)?, block(1)?].into()).clone(),
            };
            let mut bindings = Bindings::new();
            for (slots, block) in slots.iter().zip(&*ends) {
                slots.iter().fold(0, |start, &(slot, len)| {
                    bindings.insert(slot, (block, start));
                    start + len * VALUE
                });
            }
            match inputs {
                [only] => ends[0].write(0, bytemuck::cast_slice(only))?,
                _ => ends[0].write(0, bytemuck::cast_slice(&inputs.concat()))?,
            }
            let mut encoder = self.begin()?;
            self.launch(Some(1), &[bindings], 1, &mut encoder)?;
            ends[1].read(encoder, outputs)
        })
    }

    /// Queues `steps` applications to a batch. It waits for them only to read a `wanted` output.
    pub fn batch(
        &mut self,
        inputs: &[Batch],
        steps: usize,
        wanted: Option<usize>,
    ) -> Result<(Vec<Batch>, Option<Array>), Error> {
        let (gpu, plan, count) = (self.plan.gpu, self.plan.clone(), inputs[0].shape()[0]);
        let inputs = inputs.iter().map(|batch| batch.on(gpu)).collect::<Result<Vec<_>, _>>()?;
        gpu.guarded(|| {
            let empty = || plan.outputs.iter().map(|&len| Rows::empty(gpu, [count, len])).collect();
            // Steps write to each set in turn.
            let mut sets =
                (0..steps.min(2)).map(|_| empty()).collect::<Result<Vec<Vec<_>>, _>>()?;
            let mut encoder = self.begin()?;
            for first in (0..count).step_by(plan.share()) {
                if first > 0 {
                    gpu.submit(std::mem::replace(&mut encoder, gpu.encoder()))?;
                }
                let bind = |step: usize| {
                    let from = if step == 0 { &inputs } else { &sets[(step - 1) % 2] };
                    let slots = plan.inputs.iter().map(|&(index, _)| Slot::Input(index));
                    let all = slots.zip(from).chain((0..).map(Slot::Output).zip(&sets[step % 2]));
                    all.map(|(slot, rows)| (slot, rows.locate(first))).collect()
                };
                let bindings: Vec<_> = (0..steps.min(3)).map(bind).collect();
                self.launch(Some(plan.share().min(count - first)), &bindings, steps, &mut encoder)?;
            }
            let outputs = sets.swap_remove((steps - 1) % 2);
            let read = match wanted {
                Some(wanted) => Some(outputs[wanted].read_after(encoder)?),
                None => gpu.submit(encoder).map(|_| None)?,
            };
            Ok((outputs.into_iter().map(|rows| Batch(Store::Gpu(rows))).collect(), read))
        })
    }

    /// Starts a submission, after the slow work if that is due.
    fn begin(&mut self) -> Result<wgpu::CommandEncoder, Error> {
        let gpu = self.plan.gpu;
        if self.stale {
            for (index, array) in self.slow.iter().enumerate() {
                if let Some(array) = array {
                    self.kept.insert(Slot::Input(index), gpu.copy_of(array)?);
                }
            }
            for (index, room) in self.plan.layout.rooms.iter().enumerate() {
                if !room.hot && !self.kept.contains_key(&Slot::Room(index)) {
                    self.kept.insert(Slot::Room(index), gpu.allocate(room.len)?.into());
                }
            }
            let mut encoder = gpu.encoder();
            self.launch(None, &[Bindings::new()], 1, &mut encoder)?;
            gpu.submit(encoder)?;
            self.stale = false;
        }
        Ok(gpu.encoder())
    }

    /// Encodes `steps` runs of a phase. The first uses the first of `bindings`, and the others use
    /// the next two in turn.
    fn launch(
        &mut self,
        count: Option<usize>,
        bindings: &[Bindings],
        steps: usize,
        encoder: &mut wgpu::CommandEncoder,
    ) -> Result<(), Error> {
        let (gpu, position) = (self.plan.gpu, self.frame(count)?);
        let Frame { phase, rooms, lists, .. } = &mut self.frames[position];
        let own = self.kept.iter().map(|(slot, block)| (*slot, &**block));
        let own: HashMap<_, _> =
            own.chain(rooms.iter().map(|(slot, block)| (*slot, block))).collect();
        for (lists, bindings) in lists.iter_mut().zip(bindings) {
            AddressLists::update(lists, gpu, phase, |argument| match *argument {
                Argument::Array(Slot::Leaf(_), skip) => (&phase.fixed[argument], skip * VALUE),
                Argument::Array(slot, skip) => {
                    let (block, start) =
                        bindings.get(&slot).copied().unwrap_or_else(|| (own[&slot], 0));
                    (block, start + skip * VALUE)
                }
                Argument::Table(_) => (&phase.fixed[argument], 0),
            });
        }
        let piece = PIECE.div_ceil(phase.waves.iter().map(Vec::len).sum::<usize>().max(1));
        for first in (0..steps).step_by(piece) {
            if first > 0 {
                gpu.submit(std::mem::replace(encoder, gpu.encoder()))?;
            }
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for step in first..steps.min(first + piece) {
                let turn = if step == 0 { 0 } else { 2 - step % 2 };
                lists[turn].iter().for_each(|lists| lists.dispatch(phase, &mut pass));
            }
        }
        Ok(())
    }

    /// The position of the frame for `count`, which is made if there is none.
    fn frame(&mut self, count: Option<usize>) -> Result<usize, Error> {
        if let Some(position) = self.frames.iter().position(|frame| frame.count == count) {
            return Ok(position);
        }
        // A batch needs a frame for a full share and one for the rest. The first is the slow one.
        if self.frames.len() > 3 {
            self.frames.remove(1);
        }
        let (phase, shared) = (self.plan.phase(count)?, &self.plan.layout.rooms);
        let hot = shared.iter().enumerate().filter(|(_, room)| room.hot && count.is_some());
        let lens = hot
            .map(|(index, room)| (index, room.len))
            .chain((shared.len()..).zip(phase.scratch.iter().copied()));
        let room = |(index, len): (usize, usize)| {
            Ok((Slot::Room(index), self.plan.gpu.allocate(len * count.unwrap_or(1))?))
        };
        let rooms = lens.map(room).collect::<Result<_, Error>>()?;
        self.frames.push(Frame { count, phase, rooms, lists: Default::default() });
        Ok(self.frames.len() - 1)
    }
}

/// The room that a kernel's list takes. CubeCL expects one more address, which is never followed.
fn list_len(arguments: &[Argument]) -> usize {
    (arguments.len() + 1).next_multiple_of(LIST_ALIGN)
}

impl AddressLists {
    fn update<'a>(
        this: &mut Option<Self>,
        gpu: Gpu,
        phase: &Phase,
        locate: impl Fn(&Argument) -> (&'a Block, usize),
    ) {
        let (mut addresses, mut touched) = (Vec::new(), Vec::new());
        for kernel in phase.waves.iter().flatten() {
            let end = addresses.len() + list_len(&kernel.arguments);
            for (Block { region, .. }, start) in kernel.arguments.iter().map(&locate) {
                addresses.push(region.address + start as u64);
                if !touched.contains(&region.buffer) {
                    touched.push(region.buffer.clone());
                }
            }
            addresses.resize(end, 0);
        }
        let this = this.get_or_insert_with(|| Self::new(gpu, size_of_val(&addresses[..])));
        if this.addresses != addresses {
            gpu.0.queue.write_buffer(&this.buffer, 0, bytemuck::cast_slice(&addresses));
        }
        (this.addresses, this.touched) = (addresses, touched);
    }

    fn new(gpu: Gpu, bytes: usize) -> Self {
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
        Self { addresses: Vec::new(), buffer, group, touched: Vec::new() }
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
                start += list_len(&kernel.arguments);
            }
        }
    }
}
