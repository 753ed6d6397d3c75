//! All that is fixed about how a program runs on a GPU. Threads share it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cubecl::wgpu::wgpu;

use super::code::Argument;
use super::encode::encode;
use super::memory::Block;
use super::{Gpu, lock};
use crate::array::size;
use crate::program::{Op, Program};
use crate::schedule::{Layout, Schedule, Slot};
use crate::{Error, Port};

/// The most values of working memory for a share of a batch: 2 GiB.
const MAX_WORKING: usize = 1 << 28;
/// The most batch sizes whose kernels a plan keeps at hand.
const MAX_PHASES: usize = 16;

pub(crate) struct Plan {
    pub(super) gpu: Gpu,
    schedule: Schedule,
    pub(super) layout: Layout,
    /// The slot and length of each hot input, and of each output.
    pub(super) ends: [Vec<(Slot, usize)>; 2],
    /// By the members of a batch, or `None` for the slow work.
    phases: Mutex<HashMap<Option<usize>, Arc<Phase>>>,
}

/// The kernels of the slow work, or of the hot work for a batch of one size.
pub(super) struct Phase {
    /// Kernels in one wave do not depend on each other, and run side by side.
    pub waves: Vec<Vec<Kernel>>,
    /// The length, for one member, of each room beyond those of the layout.
    pub scratch: Vec<usize>,
}

pub(super) struct Kernel {
    pub pipeline: wgpu::ComputePipeline,
    /// With the values to skip in each.
    pub operands: Vec<(Operand, usize)>,
    pub cubes: [u32; 2],
}

#[derive(Clone)]
pub(super) enum Operand {
    /// A constant or a table.
    Fixed(Arc<Block>),
    Slot(Slot),
}

impl Plan {
    pub fn new(gpu: Gpu, program: &Program, ports: &[Port]) -> Self {
        let schedule = Schedule::new(program.clone(), ports);
        let hot = ports.iter().enumerate().filter(|(_, port)| !port.slow);
        Self {
            gpu,
            layout: Layout::new(&schedule, 1),
            ends: [
                hot.map(|(index, port)| (Slot::Input(index), size(port.shape))).collect(),
                (0..)
                    .map(Slot::Output)
                    .zip(program.outputs.iter().map(|&id| size(program.nodes[id].shape)))
                    .collect(),
            ],
            phases: Mutex::default(),
            schedule,
        }
    }

    /// The most members of a batch that run at once.
    pub(super) fn share(&self) -> usize {
        let rooms = || self.layout.rooms.iter().filter(|room| room.hot).map(|room| room.len);
        let ports = self.ends.iter().flatten().map(|&(_, len)| len);
        let fit = MAX_WORKING / rooms().sum::<usize>().max(1);
        self.gpu.rows_in_block(rooms().chain(ports).max().unwrap_or(1)).min(1 << fit.max(1).ilog2())
    }

    pub(super) fn phase(&self, count: Option<usize>) -> Result<Arc<Phase>, Error> {
        let mut phases = lock(&self.phases);
        if let Some(phase) = phases.get(&count) {
            return Ok(phase.clone());
        }
        if phases.len() > MAX_PHASES {
            phases.retain(|count, _| count.is_none());
        }
        let phase = Arc::new(self.build(count)?);
        Ok(phases.entry(count).or_insert(phase).clone())
    }

    fn build(&self, count: Option<usize>) -> Result<Phase, Error> {
        // Even an array that is never stored has its cells numbered in one word.
        let (nodes, limit) = (&self.schedule.program.nodes, u32::MAX as usize / 2);
        if let Some(len) = nodes.iter().map(|node| size(node.shape)).find(|&len| len > limit) {
            return Err(Error::TooLarge { len, limit });
        }
        let (launches, scratch) =
            encode(&self.schedule, &self.layout, count.is_some(), count.unwrap_or(1));
        let (codes, launches): (Vec<_>, Vec<_>) = launches
            .into_iter()
            .map(|launch| (Arc::new(launch.code), (launch.arguments, launch.cubes)))
            .unzip();
        let (mut phase, mut known) = (Phase { waves: Vec::new(), scratch }, HashMap::new());
        // The first wave that may follow the reads of each slot, and its writes. Two writes with no
        // read between them are to different parts.
        let mut after: HashMap<(Slot, bool), usize> = HashMap::new();
        for ((arguments, cubes), pipeline) in launches.into_iter().zip(self.gpu.pipelines(&codes)?)
        {
            let uses = || {
                arguments.iter().filter_map(|(argument, written)| match argument {
                    Argument::Array(slot, _) => Some((*slot, *written)),
                    Argument::Table(_) => None,
                })
            };
            let earlier =
                uses().filter_map(|(slot, written)| after.get(&(slot, !written)).copied());
            let wave = earlier.max().unwrap_or(0);
            for key in uses() {
                let next = after.entry(key).or_default();
                *next = (wave + 1).max(*next);
            }
            let mut operands = Vec::new();
            for (argument, _) in arguments {
                let operand =
                    known.get(&argument).cloned().map_or_else(|| self.operand(&argument), Ok)?;
                operands.push(known.entry(argument).or_insert(operand).clone());
            }
            phase.waves.resize_with(phase.waves.len().max(wave + 1), Vec::new);
            phase.waves[wave].push(Kernel { pipeline, operands, cubes });
        }
        Ok(phase)
    }

    /// Copies a constant or a table to the device.
    fn operand(&self, argument: &Argument) -> Result<(Operand, usize), Error> {
        Ok(match argument {
            Argument::Array(Slot::Leaf(id), skip)
                if let Op::Constant(array) = &self.schedule.program.nodes[*id].op =>
            {
                (Operand::Fixed(self.gpu.copy_of(&array.0)?), *skip)
            }
            Argument::Array(slot, skip) => (Operand::Slot(*slot), *skip),
            Argument::Table(table) => {
                let words: Vec<u32> = table.iter().map(|&entry| entry as u32).collect();
                let block = self.gpu.allocate(words.len().div_ceil(2))?;
                block.write(bytemuck::cast_slice(&words))?;
                (Operand::Fixed(block.into()), 0)
            }
        })
    }
}
