//! Gives every stored node its place in memory, and lists the steps that fill those places.

use std::collections::HashMap;

use super::encode::encode;
use super::kernel::Kernel;
use super::native;
use crate::Port;
use crate::array::{Array, Shape, size};
use crate::program::{Id, Node, Op, Program};
use crate::schedule::{Layout, SMALL, Schedule, Slot, WIDE, hot_nodes};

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
    /// The machine code that the kernels call.
    code: Option<memmap2::Mmap>,
}

impl Plan {
    pub fn new(program: &Program, ports: &[Port]) -> Self {
        let schedule = Schedule::new(spread_slow_operands(program, ports), ports);
        let layout = Layout::new(&schedule, LINE);
        let Schedule { program, groups, .. } = schedule;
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
            code: None,
        };
        let memory = Memory { nodes, places: plan.place(nodes, &layout, ports.len()), layout };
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
        if *native::IS_AVAILABLE {
            plan.code = native::compile(plan.steps.iter_mut().flatten());
        }
        plan
    }

    /// Finds each slot a buffer, or a place in the arena.
    fn place(&mut self, nodes: &[Node], layout: &Layout, ports: usize) -> HashMap<Slot, Place> {
        let whole = |buffer| Place { buffer, offset: 0 };
        let mut places = HashMap::new();
        places.extend((0..ports).map(|index| (Slot::Input(index), whole(1 + index))));
        let outputs = self.outputs.iter().enumerate();
        places.extend(
            outputs.map(|(position, &(buffer, _))| (Slot::Output(position), whole(buffer))),
        );
        for (id, node) in nodes.iter().enumerate() {
            let place = match &node.op {
                Op::Constant(array) => {
                    self.constants.push(array.0.clone());
                    whole(ports + self.outputs.len() + self.constants.len())
                }
                Op::Scalar(bits) => {
                    self.scalars.push((self.scalars.len(), f64::from_bits(*bits)));
                    Place { buffer: ARENA, offset: self.scalars.len() - 1 }
                }
                _ => continue,
            };
            places.insert(Slot::Leaf(id), place);
        }
        self.arena_len = self.scalars.len().next_multiple_of(LINE);
        for (index, room) in layout.rooms.iter().enumerate() {
            places.insert(Slot::Room(index), Place { buffer: ARENA, offset: self.arena_len });
            self.arena_len += room.len;
        }
        places
    }
}

/// A tile of several rows must copy each broadcast operand. Where that operand is slow and the
/// array small, an explicit broadcast lets the copy be made once. Machine code copies nothing, and
/// gains only where a row does not fill a vector.
fn spread_slow_operands(program: &Program, ports: &[Port]) -> Program {
    let (mut nodes, mut ids, hot) =
        (Vec::<Node>::new(), Vec::<Id>::new(), hot_nodes(program, ports));
    // The first `Expand` of each array to each shape.
    let mut expanded = HashMap::new();
    for (node, &is_hot) in program.nodes.iter().zip(&hot) {
        let shape = node.shape;
        let spreads = is_hot
            && matches!(node.op, Op::Binary(_) | Op::Choose(_))
            && shape[1] < if *native::IS_AVAILABLE { LINE } else { WIDE }
            && size(shape) <= SMALL;
        let renamed = |&arg: &Id| {
            if !spreads || hot[arg] || [shape, [1, 1]].contains(&program.nodes[arg].shape) {
                return ids[arg];
            }
            *expanded.entry((ids[arg], shape)).or_insert_with(|| {
                nodes.push(Node { op: Op::Expand, args: vec![ids[arg]], shape });
                nodes.len() - 1
            })
        };
        let args: Vec<Id> = node.args.iter().map(renamed).collect();
        if node.op == Op::Expand {
            expanded.entry((args[0], shape)).or_insert(nodes.len());
        }
        ids.push(nodes.len());
        nodes.push(Node { args, ..node.clone() });
    }
    Program { nodes, outputs: program.outputs.iter().map(|&id| ids[id]).collect() }
}

pub(super) struct Memory<'a> {
    pub nodes: &'a [Node],
    layout: Layout,
    places: HashMap<Slot, Place>,
}

impl Memory<'_> {
    pub fn array(&self, id: Id) -> (Place, Shape) {
        let (slot, skip) = self.layout.place(id);
        let place = self.places[&slot];
        (Place { offset: place.offset + skip, ..place }, self.nodes[id].shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Binary, Builder, Compare, Unary};

    /// A plan that cannot be encoded still gives right answers, so no other test would notice.
    #[test]
    fn every_kind_of_arithmetic_becomes_machine_code_where_it_can() {
        for shape @ [rows, columns] in [[1, 1], [6, 1], [6, 15], [6, 900]] {
            let mut b = Builder::default();
            let (x, table) = (b.input(0, shape), b.input(1, [2, columns]));
            let mut y = b.gather(table, 0, (0..rows).map(|row| row % 2).collect());
            for op in [Binary::Mul, Binary::Add, Binary::Sub, Binary::Div] {
                y = b.binary(op, y, x);
            }
            for compare in [Compare::Less, Compare::LessEqual, Compare::Equal] {
                y = b.compare(compare, y, x);
            }
            y = [Unary::Abs, Unary::Exp, Unary::Sqrt].into_iter().fold(y, |y, op| b.unary(op, y));
            let sums = [[1, 1], [rows, 1], [1, columns]].map(|shape| b.sum(y, shape));
            let plan = Plan::new(&b.finish(&sums), &[Port::hot(shape), Port::hot([2, columns])]);
            assert_eq!(plan.code.is_some(), *native::IS_AVAILABLE, "{shape:?}");
        }
    }
}
