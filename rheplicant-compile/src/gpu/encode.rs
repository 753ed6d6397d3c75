//! Writes the passes that compute a schedule's groups.

use std::collections::HashMap;

use super::code::{Argument, Var, look_up};
use super::functions;
use super::pass::{Cursor, Launch, Pass, Place, Sum};
use crate::array::{Shape, size};
use crate::number::random::descend;
use crate::program::{Id, Node, Op};
use crate::schedule::{Group, Layout, SMALL, Schedule, Slot, owner};

/// The launches of one phase, and the sizes of the rooms that they need beyond the layout's.
pub(super) fn encode(
    schedule: &Schedule,
    layout: &Layout,
    hot: bool,
    count: usize,
) -> (Vec<Launch>, Vec<usize>) {
    let mut encoder = Encoder {
        arrays: Arrays { schedule, nodes: &schedule.program.nodes, layout },
        count,
        launches: Vec::new(),
        scratch: Vec::new(),
    };
    for group in &schedule.groups[usize::from(hot)] {
        match group.space {
            Some(space) => encoder.fused(group, space),
            None => encoder.whole(group.nodes[0]),
        }
    }
    for (position, &id) in schedule.program.outputs.iter().enumerate().filter(|_| hot) {
        let (slot, shape) = (Slot::Output(position), schedule.program.nodes[id].shape);
        if layout.place(id) != (slot, 0) {
            let out = Place { argument: Argument::Array(slot, 0), stride: size(shape) };
            encoder.copy(id, out, shape[1]);
        }
    }
    (encoder.launches, encoder.scratch)
}

#[derive(Clone, Copy)]
struct Arrays<'a> {
    schedule: &'a Schedule,
    nodes: &'a [Node],
    layout: &'a Layout,
}

impl Arrays<'_> {
    /// Where a stored node lies, from its value numbered `skip`.
    fn place(self, id: Id, skip: usize) -> Place {
        let (slot, offset) = self.layout.place(id);
        let stride = match slot {
            Slot::Input(_) | Slot::Output(_) if self.schedule.hot[id] => {
                size(self.nodes[owner(self.nodes, id).0].shape)
            }
            Slot::Room(room) if self.layout.rooms[room].hot => self.layout.rooms[room].len,
            _ => 0,
        };
        Place { argument: Argument::Array(slot, offset + skip), stride }
    }

    fn load(self, id: Id, cursor: Cursor) -> Var<f64> {
        match self.layout.place(id).0 {
            Slot::Leaf(leaf) if let Op::Scalar(bits) = self.nodes[leaf].op => {
                f64::from_bits(bits).into()
            }
            _ => self.place(id, 0).load(cursor.member, cursor.index(self.nodes[id].shape)),
        }
    }

    fn key(self, id: Id, Cursor { member, .. }: Cursor) -> [Var<u32>; 2] {
        let place = self.place(id, 0);
        [0u32, 1].map(|word| place.load(member, word.into()).convert())
    }

    /// A node's value at the cursor. `known` holds those of the nodes computed in this pass.
    fn compute(self, id: Id, mut cursor: Cursor, known: &HashMap<Id, Var<f64>>) -> Var<f64> {
        let Node { op, args, shape } = &self.nodes[id];
        let arg = |position: usize| {
            known.get(&args[position]).copied().unwrap_or_else(|| self.load(args[position], cursor))
        };
        match op {
            Op::Unary(op) => functions::unary(*op, arg(0)),
            Op::Binary(op) => functions::binary(*op, arg(0), arg(1)),
            Op::Choose(compare) => arg(0).compare(*compare, arg(1)).pick(arg(2), arg(3)),
            Op::Random(draw) => {
                functions::random(*draw, self.key(args[0], cursor), cursor.index(*shape))
            }
            Op::Child(path) => {
                let [high, low] = descend(self.key(args[0], cursor), path);
                cursor.index(*shape).under(1u32).pick(high, low).convert()
            }
            Op::Gather(axis, indices) => {
                cursor.at[*axis] = look_up(indices, cursor.at[*axis]);
                self.load(args[0], cursor)
            }
            Op::Transpose => {
                cursor.at.reverse();
                self.load(args[0], cursor)
            }
            Op::Expand => self.load(args[0], cursor),
            // The term of a sum.
            _ => arg(0),
        }
    }
}

struct Encoder<'a> {
    arrays: Arrays<'a>,
    count: usize,
    launches: Vec<Launch>,
    scratch: Vec<usize>,
}

impl Encoder<'_> {
    /// A pass with no sums.
    fn pass(&self, space: Shape, along: usize) -> Pass {
        Pass { space, along, targets: None, sums: Vec::new(), least: 1, count: self.count }
    }

    fn run(&mut self, mut pass: Pass, cell: &dyn Fn(Cursor) -> Vec<Var<f64>>) {
        pass.least = if pass.sums.is_empty() { 1 } else { 4 };
        let mut scratch = |len| {
            self.scratch.push(len);
            let slot = Slot::Room(self.arrays.layout.rooms.len() + self.scratch.len() - 1);
            Place { argument: Argument::Array(slot, 0), stride: len }
        };
        pass.launches(cell, &mut scratch, &mut self.launches);
    }

    /// A pass walks along one axis and serves one list of targets, so a group may need several.
    /// All that makes no such demand joins the first.
    fn fused(&mut self, group: &Group, space: Shape) {
        let (arrays, nodes) = (self.arrays, self.arrays.nodes);
        let demand = |id: Id| match &nodes[id].op {
            Op::Scatter(axis, targets) => {
                Some((*axis, Some((targets.clone(), nodes[id].shape[*axis]))))
            }
            Op::Sum if nodes[id].shape != [1, 1] => {
                Some((usize::from(nodes[id].shape[0] > 1), None))
            }
            _ => None,
        };
        let mut left = group.stored.clone();
        while !left.is_empty() {
            let demands = left.iter().filter_map(|&id| demand(id));
            let longer = usize::from(size(space) <= SMALL && space[1] > space[0]);
            let (along, targets) =
                demands.max_by_key(|(_, targets)| targets.is_some()).unwrap_or((longer, None));
            let fits = |id: &mut Id| {
                demand(*id)
                    .is_none_or(|(axis, own)| axis == along && (own.is_none() || own == targets))
            };
            let results: Vec<Id> = left.extract_if(.., fits).collect();
            let (sums, maps): (Vec<Id>, Vec<Id>) =
                results.iter().partition(|&&id| matches!(nodes[id].op, Op::Sum | Op::Scatter(..)));
            let kind = |id: Id| match demand(id) {
                Some((_, Some(_))) => Sum::Targets,
                Some(_) => Sum::Lines,
                None => Sum::Total,
            };
            let pass = Pass {
                targets,
                sums: sums.iter().map(|&id| (kind(id), arrays.place(id, 0))).collect(),
                ..self.pass(space, along)
            };
            let mut needed = results;
            for &id in group.nodes.iter().rev() {
                if needed.contains(&id) {
                    needed.extend(&nodes[id].args);
                }
            }
            self.run(pass, &|cursor| {
                let mut known = HashMap::new();
                for &id in group.nodes.iter().filter(|id| needed.contains(id)) {
                    known.insert(id, arrays.compute(id, cursor, &known));
                }
                for &id in &maps {
                    arrays.place(id, 0).store(cursor.member, cursor.index(space), known[&id]);
                }
                sums.iter().map(|id| known[id]).collect()
            });
        }
    }

    fn whole(&mut self, id: Id) {
        let (arrays, nodes) = (self.arrays, self.arrays.nodes);
        let Node { op, args, shape } = &nodes[id];

        match op {
            Op::Concat(axis) => {
                args.iter().fold(0, |start, &part| {
                    self.copy(part, arrays.place(id, start * [shape[1], 1][*axis]), shape[1]);
                    start + nodes[part].shape[*axis]
                });
            }
            Op::MatMul => self.product(id, [args[0], args[1]]),
            _ => {
                let space = if let Op::Scatter(..) = op { nodes[args[0]].shape } else { *shape };
                self.fused(&Group { space: None, nodes: vec![id], stored: vec![id] }, space);
            }
        }
    }

    /// Copies a node into a matrix with `width` columns.
    fn copy(&mut self, id: Id, out: Place, width: usize) {
        let arrays = self.arrays;
        self.run(self.pass(arrays.nodes[id].shape, 0), &|cursor| {
            out.store(cursor.member, cursor.at[0] * width + cursor.at[1], arrays.load(id, cursor));
            Vec::new()
        });
    }

    /// A matrix product is a sum along the inner axis, with a line for each entry of the result.
    fn product(&mut self, id: Id, [a, b]: [Id; 2]) {
        let arrays = self.arrays;
        let ([rows, inner], [_, columns]) = (arrays.nodes[a].shape, arrays.nodes[b].shape);
        let along = usize::from(columns == 1);
        let mut space = [rows * columns; 2];
        space[along] = inner;
        let pass =
            Pass { sums: vec![(Sum::Lines, arrays.place(id, 0))], ..self.pass(space, along) };
        self.run(pass, &|Cursor { member, at }| {
            let (k, entry) = (at[along], at[1 - along]);
            let load = |id, at| arrays.load(id, Cursor { member, at });
            vec![load(a, [entry / columns, k]) * load(b, [k, entry % columns])]
        });
    }
}
