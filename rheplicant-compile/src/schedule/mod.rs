//! Decides which nodes are kept in memory, and groups the work into as few passes as it can.

mod layout;

pub(crate) use layout::{Layout, Slot};

use crate::Port;
use crate::array::{Shape, size};
use crate::program::{Binary, Id, Node, Op, Program, Unary};

/// Arrays up to this length stay in cache, so keeping one beats computing it again.
pub(crate) const SMALL: usize = 1 << 14;
/// A large array is computed again, not kept, if that takes at most this many simple operations.
const CHEAP: u32 = 12;
/// With fewer columns than this, a tile spans several rows.
pub(crate) const WIDE: usize = 224;

/// One pass: a fused kernel over `space`, or a single node that cannot be fused.
pub(crate) struct Group {
    pub space: Option<Shape>,
    /// The nodes computed, in order.
    pub nodes: Vec<Id>,
    /// Those of them that are written to memory.
    pub stored: Vec<Id>,
}

pub(crate) struct Schedule {
    pub program: Program,
    /// Whether a node depends on a hot input.
    pub hot: Vec<bool>,
    /// The slow groups, then the hot ones.
    pub groups: [Vec<Group>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// In memory from the start.
    Leaf,
    /// Its argument's memory, from this offset.
    Alias(usize),
    /// Computed element by element.
    Map,
    /// Its argument's memory, read with repeats or out of order.
    View,
    /// Summed from its argument, element by element.
    Reduce,
    Whole,
}

pub(crate) fn role(nodes: &[Node], id: Id) -> Role {
    let node = &nodes[id];
    match &node.op {
        Op::Input(_) | Op::Constant(_) | Op::Scalar(_) => Role::Leaf,
        Op::Reshape | Op::Unary(Unary::Hold) => Role::Alias(0),
        Op::Gather(axis, indices)
            if (*axis == 0 || node.shape[0] == 1)
                && indices.windows(2).all(|w| w[1] == w[0] + 1) =>
        {
            Role::Alias(indices[0] * if *axis == 0 { node.shape[1] } else { 1 })
        }
        Op::Unary(_) | Op::Binary(_) | Op::Choose(_) | Op::Random(..) => Role::Map,
        Op::Expand | Op::Gather(0, _) => Role::View,
        Op::Sum | Op::Scatter(0, _) => Role::Reduce,
        _ => Role::Whole,
    }
}

/// The node whose memory holds `id`, and the offset in it.
pub(crate) fn owner(nodes: &[Node], mut id: Id) -> (Id, usize) {
    let mut offset = 0;
    while let Role::Alias(skip) = role(nodes, id) {
        (id, offset) = (nodes[id].args[0], offset + skip);
    }
    (id, offset)
}

fn cost(op: &Op) -> u32 {
    match op {
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) | Op::Choose(_) => 1,
        Op::Unary(Unary::Abs | Unary::Sign) => 1,
        Op::Binary(Binary::Div) | Op::Unary(Unary::Sqrt) => 3,
        _ => CHEAP + 1,
    }
}

impl Schedule {
    pub fn new(program: Program, ports: &[Port]) -> Self {
        let hot = hot_nodes(&program, ports);
        let mut scheduler = Scheduler::new(&program, &hot);
        let first_hot = scheduler.phase(false);
        scheduler.phase(true);
        let mut slow = scheduler.groups;
        let fast = slow.split_off(first_hot);
        Self { program, hot, groups: [slow, fast] }
    }
}

/// Whether each node depends on a hot input.
pub(crate) fn hot_nodes(program: &Program, ports: &[Port]) -> Vec<bool> {
    program.depends_on(|index| !ports[index].slow)
}

struct Scheduler<'a> {
    nodes: &'a [Node],
    hot: &'a [bool],
    roles: Vec<Role>,
    /// Whether a second user should read the node from memory, not compute it again.
    worth_keeping: Vec<bool>,
    /// Whether the node has to reach memory.
    required: Vec<bool>,
    /// The group that first computed the node.
    first_group: Vec<Option<usize>>,
    stored: Vec<bool>,
    groups: Vec<Group>,
}

impl<'a> Scheduler<'a> {
    fn new(program: &'a Program, hot: &'a [bool]) -> Self {
        let (nodes, count) = (&program.nodes[..], program.nodes.len());
        let mut this = Self {
            nodes,
            hot,
            roles: (0..count).map(|id| role(nodes, id)).collect(),
            worth_keeping: Vec::new(),
            required: vec![false; count],
            first_group: vec![None; count],
            stored: vec![false; count],
            groups: Vec::new(),
        };
        let mut costs = vec![0u32; count];
        for (id, node) in nodes.iter().enumerate() {
            if this.roles[id] == Role::Map {
                let inner =
                    node.args.iter().filter(|&&arg| this.fuses(id, arg)).map(|&arg| costs[arg]);
                // The longest chain, since a sum would count shared work many times.
                costs[id] = cost(&node.op).saturating_add(inner.max().unwrap_or(0));
            }
            let small = size(node.shape) <= SMALL;
            let narrow_view = this.roles[id] == Role::View && node.shape[1] < WIDE && !hot[id];
            this.worth_keeping.push(if this.roles[id] == Role::View {
                small && narrow_view
            } else {
                small || costs[id] > CHEAP
            });
            for &arg in &node.args {
                this.required[arg] |= !this.fuses(id, arg);
            }
        }
        // A slow node that is computed again in a hot kernel passes that fate to its arguments.
        let mut in_hot_kernel = hot.to_vec();
        for (id, node) in
            nodes.iter().enumerate().rev().filter(|&(id, _)| this.roles[id] != Role::Leaf)
        {
            let is_hot = in_hot_kernel[id];
            for &arg in node.args.iter().filter(|&&arg| is_hot && !hot[arg]) {
                this.required[arg] |= this.worth_keeping[arg];
                in_hot_kernel[arg] |= !this.required[arg];
            }
        }
        program.outputs.iter().for_each(|&id| this.required[id] = true);
        this
    }

    /// The array that a node's kernel passes over.
    fn space(&self, id: Id) -> Option<Shape> {
        match self.roles[id] {
            Role::Map | Role::View => Some(self.nodes[id].shape),
            Role::Reduce => Some(self.nodes[self.nodes[id].args[0]].shape),
            _ => None,
        }
    }

    /// Whether `arg` can be computed inside the kernel of `user`.
    fn fuses(&self, user: Id, arg: Id) -> bool {
        matches!(self.roles[user], Role::Map | Role::Reduce)
            && !matches!(self.nodes[user].op, Op::Random(..))
            && matches!(self.roles[arg], Role::Map | Role::View)
            && self.space(user) == Some(self.nodes[arg].shape)
    }

    /// Schedules the required nodes that are hot, or those that are not. Returns the group count.
    fn phase(&mut self, hot: bool) -> usize {
        loop {
            let (mut computable, mut ready) = (vec![false; self.nodes.len()], Vec::new());
            for (id, node) in self.nodes.iter().enumerate() {
                let at_hand =
                    |&arg: &Id| self.stored[arg] || (self.fuses(id, arg) && computable[arg]);
                computable[id] = node.args.iter().all(at_hand);
                if matches!(self.roles[id], Role::Leaf | Role::Alias(_)) {
                    self.stored[id] = computable[id];
                } else if computable[id]
                    && self.required[id]
                    && !self.stored[id]
                    && self.hot[id] == hot
                {
                    ready.push(id);
                }
            }
            // Large passes wait until nothing else can run, so that each does all it can at once.
            let Some(&first) = ready.iter().min_by_key(|&&id| self.space(id).map_or(0, size))
            else {
                return self.groups.len();
            };
            let space = self.space(first);
            ready.retain(|&id| id == first || (space.is_some() && self.space(id) == space));
            self.add_group(space, ready);
        }
    }

    fn add_group(&mut self, space: Option<Shape>, stored: Vec<Id>) {
        let mut members = vec![false; self.nodes.len()];
        stored.iter().for_each(|&id| members[id] = true);
        let mut nodes = Vec::new();
        for id in (0..self.nodes.len()).rev() {
            if !members[id] {
                continue;
            }
            nodes.push(id);
            for &arg in &self.nodes[id].args {
                match self.first_group[arg] {
                    _ if self.stored[arg] => {}
                    Some(earlier) if self.worth_keeping[arg] => {
                        self.groups[earlier].stored.push(arg);
                        self.stored[arg] = true;
                    }
                    _ => members[arg] = true,
                }
            }
        }
        nodes.reverse();
        nodes.iter().for_each(|&id| _ = self.first_group[id].get_or_insert(self.groups.len()));
        stored.iter().for_each(|&id| self.stored[id] = true);
        self.groups.push(Group { space, nodes, stored });
    }
}
