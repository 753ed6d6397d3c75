//! Turns one group of fused nodes into instructions over tiles.

use std::collections::{HashMap, HashSet};

use super::kernel::{Action, Instruction, Kernel, Operand, SCRATCH};
use super::native;
use super::plan::{LINE, Memory, Place};
use crate::array::{Shape, size};
use crate::program::{Binary, Id, Op};
use crate::schedule::{Group, Role, WIDE, role};

/// Values in a tile. A handful of tiles must fit the first-level cache together.
const TILE: usize = 768;
/// Element operations of machine code in a block, the unit of work for a thread. Below two blocks, waking a second
/// thread costs more than it saves.
const BLOCK_WORK: usize = 3 << 18;
const MAX_BLOCKS: usize = 64;

pub(super) fn encode(memory: &Memory, group: &Group, space: Shape) -> Kernel {
    let nodes = memory.nodes;
    let tile = match space {
        [rows, columns] if columns < WIDE => [rows.min(TILE / columns), columns],
        [_, columns] => {
            [1, columns.div_ceil(columns.div_ceil(TILE)).next_multiple_of(LINE).min(columns)]
        }
    };
    let mut uses: HashMap<Id, usize> = HashMap::new();
    group
        .nodes
        .iter()
        .flat_map(|&id| &nodes[id].args)
        .for_each(|&arg| *uses.entry(arg).or_default() += 1);
    let sums: Vec<Id> =
        group.nodes.iter().copied().filter(|&id| role(nodes, id) == Role::Reduce).collect();
    let in_memory: HashSet<Id> = group.stored.iter().copied().collect();
    // A product whose only use is to be added to something is formed in that addition.
    let mergeable = |arg: &Id| {
        nodes[*arg].op == Op::Binary(Binary::Mul)
            && uses[arg] == 1
            && group.nodes.binary_search(arg).is_ok()
            && !in_memory.contains(arg)
    };
    let adds = |&id: &Id| {
        sums.binary_search(&id).is_ok()
            || matches!(nodes[id].op, Op::Binary(Binary::Add | Binary::Sub))
    };
    let merged: HashSet<Id> = group
        .nodes
        .iter()
        .copied()
        .filter(adds)
        .filter_map(|id| nodes[id].args.iter().copied().find(mergeable))
        .collect();

    // The blocks do not depend on the thread count, so it never changes the order of a sum.
    let arithmetic = if *native::IS_AVAILABLE { 1 } else { 3 };
    let work: usize =
        group
            .nodes
            .iter()
            .map(|&id| {
                if matches!(nodes[id].op, Op::Random(..) | Op::Unary(_)) { 24 } else { arithmetic }
            })
            .sum();
    let partial_len: usize = sums.iter().map(|&id| size(nodes[id].shape)).sum();
    let blocks = (size(space) * work / BLOCK_WORK)
        .min(size(space) / (16 * partial_len.max(64)))
        .min(MAX_BLOCKS);
    // An odd block would leave one of two threads idle.
    let blocks = (blocks / 2 * 2).max(1);

    let kernel = Kernel {
        space,
        tile,
        blocks,
        scratch_len: 0,
        instructions: Vec::new(),
        tables: Vec::new(),
        sums: Vec::new(),
    };
    let mut encoder = Encoder {
        memory,
        kernel,
        uses,
        values: HashMap::new(),
        registers: HashMap::new(),
        free: Vec::new(),
    };
    for &id in group.nodes.iter().filter(|id| !merged.contains(id)) {
        let stored = in_memory.contains(&id);
        match role(nodes, id) {
            Role::Reduce => encoder.sum(id, merged.contains(&nodes[id].args[0])),
            Role::View => encoder.view(id, stored),
            _ => match nodes[id].args.iter().position(|arg| merged.contains(arg)) {
                Some(product) => encoder.multiply_add(id, product, stored),
                None => encoder.map(id, stored),
            },
        }
    }
    encoder.kernel
}

struct Encoder<'a> {
    memory: &'a Memory<'a>,
    kernel: Kernel,
    /// How many reads of each node are still to come.
    uses: HashMap<Id, usize>,
    values: HashMap<Id, Operand>,
    /// The scratch offset of each node that is held in a register, and of the registers not in use.
    registers: HashMap<Id, usize>,
    free: Vec<usize>,
}

impl Encoder<'_> {
    fn map(&mut self, id: Id, stored: bool) {
        let node = &self.memory.nodes[id];
        let (action, args) = match &node.op {
            Op::Random(draw) => {
                let key = Operand::fixed(self.memory.array(node.args[0]).0);
                (Action::Random(*draw), vec![key])
            }
            Op::Unary(op) => (Action::Unary(*op), self.read(&node.args)),
            Op::Binary(op) => (Action::Binary(*op), self.read(&node.args)),
            Op::Choose(compare) => (Action::Choose(*compare), self.read(&node.args)),
            _ => unreachable!("only element-wise nodes are mapped"),
        };
        let out = self.destination(id, stored);
        self.kernel.instructions.push(Instruction::new(action, out, &args));
        self.release(&node.args);
    }

    /// A sum or difference whose argument at position `product` has been merged into it.
    fn multiply_add(&mut self, id: Id, product: usize, stored: bool) {
        let node = &self.memory.nodes[id];
        let terms =
            [&self.memory.nodes[node.args[product]].args[..], &[node.args[1 - product]]].concat();
        let negated =
            [product == 1, product == 0].map(|second| second && node.op == Op::Binary(Binary::Sub));
        let args = self.read(&terms);
        let out = self.destination(id, stored);
        self.kernel.instructions.push(Instruction::new(Action::MultiplyAdd(negated), out, &args));
        self.release(&terms);
    }

    fn view(&mut self, id: Id, stored: bool) {
        let node = &self.memory.nodes[id];
        let (place, shape) = self.memory.array(node.args[0]);
        let rows = self.rows(&node.op);
        self.load(id, Operand::strided(place, shape, rows), stored);
    }

    fn sum(&mut self, id: Id, merged: bool) {
        let node = &self.memory.nodes[id];
        let terms = if merged { &self.memory.nodes[node.args[0]].args } else { &node.args };
        let args = self.read(terms);
        let (place, shape) = self.memory.array(id);
        let partial = match self.kernel.blocks {
            1 => place,
            _ => Place { buffer: SCRATCH, offset: self.reserve(size(shape)) },
        };
        self.kernel.sums.push((partial, place, size(shape)));
        let action = if merged { Action::SumProducts } else { Action::Sum };
        let out = Operand::strided(partial, shape, self.rows(&node.op));
        self.kernel.instructions.push(Instruction::new(action, out, &args));
        self.release(terms);
    }

    /// Makes `source` the value of `id`: in place if a tile can read it so, else through a copy.
    fn load(&mut self, id: Id, source: Operand, stored: bool) {
        let [rows, columns] = self.kernel.tile;
        let contiguous = source.row_stride as usize == columns && (source.each || columns == 1);
        let direct = rows == 1
            || (source.table.is_none() && (contiguous || (source.row_stride == 0 && !source.each)));
        if direct && !stored {
            let each = source.each || (rows > 1 && contiguous);
            self.values.insert(id, source.with_each(each));
        } else {
            let out = self.destination(id, stored);
            self.kernel.instructions.push(Instruction::new(Action::Load, out, &[source]));
        }
    }

    fn read(&mut self, args: &[Id]) -> Vec<Operand> {
        let read = |&arg: &Id| {
            if !self.values.contains_key(&arg) {
                let (place, shape) = self.memory.array(arg);
                self.load(arg, Operand::strided(place, shape, None), false);
            }
            self.values[&arg]
        };
        args.iter().map(read).collect()
    }

    fn destination(&mut self, id: Id, stored: bool) -> Operand {
        let operand = if stored {
            let (place, shape) = self.memory.array(id);
            Operand::strided(place, shape, None).with_each(true)
        } else {
            let offset = self.free.pop().unwrap_or_else(|| self.reserve(size(self.kernel.tile)));
            self.registers.insert(id, offset);
            Operand::register(offset)
        };
        self.values.insert(id, operand);
        operand
    }

    /// Registers are freed only after the result has its own, so no instruction works in place.
    fn release(&mut self, args: &[Id]) {
        for arg in args {
            let left = self.uses.entry(*arg).and_modify(|left| *left -= 1).or_default();
            if *left == 0 {
                self.free.extend(self.registers.remove(arg));
            }
        }
    }

    fn reserve(&mut self, len: usize) -> usize {
        let offset = self.kernel.scratch_len;
        self.kernel.scratch_len += len.next_multiple_of(LINE);
        offset
    }

    fn rows(&mut self, op: &Op) -> Option<u16> {
        let (Op::Gather(_, indices) | Op::Scatter(_, indices)) = op else { return None };
        self.kernel.tables.push(indices.clone());
        Some((self.kernel.tables.len() - 1).try_into().expect("a kernel has under 65,536 gathers"))
    }
}
