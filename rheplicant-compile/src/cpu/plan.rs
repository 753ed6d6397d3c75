//! Gives every stored node its place in memory, and lists the steps that fill those places.

use std::collections::HashMap;

use super::encode::encode;
use super::kernel::Kernel;
use super::schedule::{Group, Role, Schedule, role};
use crate::Port;
use crate::array::{Array, Shape, size};
use crate::program::{Id, Node, Op, Program};

/// Arrays start on cache lines, which hold this many values.
pub(super) const LINE: usize = 8;
/// The buffer of the machine's own memory. The inputs, the outputs and the constants follow it.
pub(super) const ARENA: usize = 0;

/// Where a node's values lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    pub buffer: usize,
    pub offset: usize,
}

pub(super) enum Step {
    Kernel(Kernel),
    /// A node that is not fused. `Reshape` stands for a plain copy.
    Whole {
        op: Op,
        args: Vec<(Place, Shape)>,
        out: (Place, Shape),
    },
}

/// All that is fixed about how a program runs. Threads share it.
pub(crate) struct Plan {
    /// The steps to repeat when a slow input changes, and those of every call.
    pub(super) steps: [Vec<Step>; 2],
    /// The buffer and length of each hot input, and of each output.
    pub(super) inputs: Vec<(usize, usize)>,
    pub(super) outputs: Vec<(usize, usize)>,
    pub(super) constants: Vec<Array>,
    /// The numbers that lie in the arena, with their offsets.
    pub(super) scalars: Vec<(usize, f64)>,
    pub(super) arena_len: usize,
    pub(super) scratch_len: usize,
}

impl Plan {
    pub fn new(program: &Program, ports: &[Port]) -> Self {
        let Schedule { program, hot, groups } = Schedule::new(program, ports);
        let nodes = &program.nodes[..];
        let hot_ports = ports.iter().enumerate().filter(|(_, port)| !port.slow);
        let mut plan = Self {
            steps: [Vec::new(), Vec::new()],
            inputs: hot_ports.map(|(index, port)| (1 + index, size(port.shape))).collect(),
            outputs: (1 + ports.len()..)
                .zip(&program.outputs)
                .map(|(buffer, &id)| (buffer, size(nodes[id].shape)))
                .collect(),
            constants: Vec::new(),
            scalars: Vec::new(),
            arena_len: 0,
            scratch_len: 0,
        };
        let mut memory = Memory { nodes, places: vec![None; nodes.len()] };
        plan.place_leaves(&mut memory, 1 + ports.len() + program.outputs.len());
        // A computed output is written straight to the caller's memory.
        for (&id, &(buffer, _)) in program.outputs.iter().zip(&plan.outputs) {
            let owner = memory.owner(id).0;
            if hot[id] && size(nodes[owner].shape) == size(nodes[id].shape) {
                memory.places[owner].get_or_insert(Place { buffer, offset: 0 });
            }
        }
        plan.place_results(&mut memory, &groups, &program.outputs);
        for (steps, groups) in plan.steps.iter_mut().zip(&groups) {
            for group in groups {
                steps.push(match group.space {
                    Some(space) => {
                        let kernel = encode(&memory, group, space);
                        plan.scratch_len = plan.scratch_len.max(kernel.blocks * kernel.scratch_len);
                        Step::Kernel(kernel)
                    }
                    None => {
                        let (id, node) = (group.nodes[0], &nodes[group.nodes[0]]);
                        let args = node.args.iter().map(|&arg| memory.array(arg)).collect();
                        Step::Whole { op: node.op.clone(), args, out: memory.array(id) }
                    }
                });
            }
        }
        for (&id, &(buffer, _)) in program.outputs.iter().zip(&plan.outputs) {
            let out = (Place { buffer, offset: 0 }, nodes[id].shape);
            if memory.array(id) != out {
                plan.steps[1].push(Step::Whole {
                    op: Op::Reshape,
                    args: vec![memory.array(id)],
                    out,
                });
            }
        }
        plan
    }

    fn place_leaves(&mut self, memory: &mut Memory, first_constant: usize) {
        for (node, place) in memory.nodes.iter().zip(&mut memory.places) {
            *place = match &node.op {
                Op::Input(index) => Some(Place { buffer: 1 + index, offset: 0 }),
                Op::Constant(array) => {
                    self.constants.push(array.0.clone());
                    Some(Place { buffer: first_constant + self.constants.len() - 1, offset: 0 })
                }
                Op::Scalar(bits) => {
                    self.scalars.push((self.scalars.len(), f64::from_bits(*bits)));
                    Some(Place { buffer: ARENA, offset: self.scalars.len() - 1 })
                }
                _ => None,
            };
        }
        self.arena_len = self.scalars.len().next_multiple_of(LINE);
    }

    /// Places the other stored nodes in the arena. A hot one gives up its room after its last use.
    fn place_results(&mut self, memory: &mut Memory, groups: &[Vec<Group>; 2], outputs: &[Id]) {
        let mut last_use = HashMap::new();
        for (position, group) in groups[1].iter().enumerate() {
            let read = group.nodes.iter().flat_map(|&id| &memory.nodes[id].args);
            last_use.extend(read.chain(&group.stored).map(|&id| (memory.owner(id).0, position)));
        }
        last_use.extend(outputs.iter().map(|&id| (memory.owner(id).0, usize::MAX)));
        // Each room's offset and length, and the last hot group that needs its contents.
        let mut rooms: Vec<(usize, usize, usize)> = Vec::new();
        let slow = groups[0].iter().map(|group| (None, group));
        for (position, group) in slow.chain((0..).map(Some).zip(&groups[1])) {
            for &id in &group.stored {
                if memory.places[id].is_some() {
                    continue;
                }
                let len = size(memory.nodes[id].shape).next_multiple_of(LINE);
                let free = rooms
                    .iter()
                    .position(|&(_, room, until)| room == len && Some(until) < position);
                let room = free.unwrap_or_else(|| {
                    rooms.push((self.arena_len, len, 0));
                    self.arena_len += len;
                    rooms.len() - 1
                });
                rooms[room].2 = position.map_or(usize::MAX, |_| last_use[&id]);
                memory.places[id] = Some(Place { buffer: ARENA, offset: rooms[room].0 });
            }
        }
    }
}

pub(super) struct Memory<'a> {
    pub nodes: &'a [Node],
    places: Vec<Option<Place>>,
}

impl Memory<'_> {
    /// The node whose memory holds `id`, and the offset in it.
    fn owner(&self, mut id: Id) -> (Id, usize) {
        let mut offset = 0;
        while let Role::Alias(skip) = role(self.nodes, id) {
            (id, offset) = (self.nodes[id].args[0], offset + skip);
        }
        (id, offset)
    }

    pub fn array(&self, id: Id) -> (Place, Shape) {
        let (owner, skip) = self.owner(id);
        let place = self.places[owner].expect("the schedule stores every node that is read");
        (Place { offset: place.offset + skip, ..place }, self.nodes[id].shape)
    }
}
