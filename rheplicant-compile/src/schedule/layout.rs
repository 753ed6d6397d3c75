//! Gives every stored node of a schedule its slot in memory.

use std::collections::HashMap;

use super::{Schedule, owner};
use crate::array::size;
use crate::program::{Id, Node, Op};

/// A stretch of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    /// The constant or number that this node holds.
    Leaf(Id),
    /// Working memory, by its position in [`Layout::rooms`].
    Room(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub len: usize,
    /// Whether it is written at every call.
    pub hot: bool,
}

pub(crate) struct Layout {
    pub rooms: Vec<Room>,
    /// The slot of each stored node, and its offset there.
    places: Vec<Option<(Slot, usize)>>,
}

impl Layout {
    /// A hot node gives up its room after its last use. Rooms hold multiples of `align` values.
    pub fn new(schedule: &Schedule, align: usize) -> Self {
        let Schedule { program, hot, groups } = schedule;
        let nodes = &program.nodes[..];
        let leaf = |(id, node): (Id, &Node)| match node.op {
            Op::Input(index) => Some(Slot::Input(index)),
            Op::Constant(_) | Op::Scalar(_) => Some(Slot::Leaf(id)),
            _ => None,
        };
        let mut slots: Vec<_> = nodes.iter().enumerate().map(leaf).collect();
        // A computed output is written straight to the caller's memory.
        for (position, &id) in program.outputs.iter().enumerate() {
            let owner = owner(nodes, id).0;
            if hot[id] && size(nodes[owner].shape) == size(nodes[id].shape) {
                slots[owner].get_or_insert(Slot::Output(position));
            }
        }
        let mut last_use = HashMap::new();
        for (position, group) in groups[1].iter().enumerate() {
            let read = group.nodes.iter().flat_map(|&id| &nodes[id].args);
            last_use.extend(read.chain(&group.stored).map(|&id| (owner(nodes, id).0, position)));
        }
        last_use.extend(program.outputs.iter().map(|&id| (owner(nodes, id).0, usize::MAX)));
        // With the last hot group that needs the contents of each.
        let mut rooms: Vec<(Room, usize)> = Vec::new();
        let slow = groups[0].iter().map(|group| (None, group));
        for (position, group) in slow.chain((0..).map(Some).zip(&groups[1])) {
            for &id in &group.stored {
                if slots[id].is_some() {
                    continue;
                }
                let len = size(nodes[id].shape).next_multiple_of(align);
                let free = rooms.iter().position(|&(room, until)| {
                    room.hot && room.len == len && Some(until) < position
                });
                let room = free.unwrap_or_else(|| {
                    rooms.push((Room { len, hot: position.is_some() }, 0));
                    rooms.len() - 1
                });
                rooms[room].1 = position.map_or(usize::MAX, |_| last_use[&id]);
                slots[id] = Some(Slot::Room(room));
            }
        }
        let place = |id| {
            let (owner, offset) = owner(nodes, id);
            slots[owner].map(|slot| (slot, offset))
        };
        Self {
            places: (0..nodes.len()).map(place).collect(),
            rooms: rooms.into_iter().map(|(room, _)| room).collect(),
        }
    }

    /// The slot that holds a node, and the offset in it.
    pub fn place(&self, id: Id) -> (Slot, usize) {
        self.places[id].expect("the schedule stores every node that is read")
    }
}
