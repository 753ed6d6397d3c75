//! One kernel: a pass over a matrix for each member of a batch, with the sums that it makes.
//!
//! A unit keeps one line of the matrix and walks a share of it, adding up as it goes. Units that
//! share a line combine their sums within the cube, and a further pass combines those of several
//! cubes. There are no atomics, so a sum always comes out the same.

use super::code::{
    Argument, Cell, Code, Var, for_each, look_up, position, record, share, shared, sync, when,
};
use crate::array::Shape;
use crate::program::Indices;

/// The most units in a cube.
const UNITS: usize = 256;
/// Units that read neighbouring memory together.
const WARP: usize = 32;
/// A pass is not split into more cubes than this, which fills the largest cards twice over.
const CUBES: usize = 2048;
/// The most cubes along one side of a launch.
const SIDE: usize = 65_535;

/// An array with one part for each member of a batch, or one for all if `stride` is zero.
#[derive(Clone)]
pub(super) struct Place {
    pub argument: Argument,
    pub stride: usize,
}

impl Place {
    pub fn load(&self, member: Var<u32>, at: Var<u32>) -> Var<f64> {
        self.argument.load(member * self.stride + at)
    }

    pub fn store(&self, member: Var<u32>, at: Var<u32>, value: Var<f64>) {
        self.argument.store(member * self.stride + at, value);
    }
}

/// The cell that a unit is working on.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub member: Var<u32>,
    /// The row and the column.
    pub at: [Var<u32>; 2],
}

impl Cursor {
    /// The cell's position in a matrix of `shape`, which repeats along an axis of length 1.
    pub fn index(self, shape: Shape) -> Var<u32> {
        let [row, column] =
            [0, 1].map(|axis| if shape[axis] == 1 { 0u32.into() } else { self.at[axis] });
        row * shape[1] + column
    }
}

/// What a sum keeps apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sum {
    /// Each line that is walked.
    Lines,
    /// Each line and each target.
    Targets,
    Total,
}

pub(super) struct Pass {
    pub space: Shape,
    /// The axis that units walk along.
    pub along: usize,
    /// The target of each position along that axis, and the number of targets.
    pub targets: Option<(Indices, usize)>,
    pub sums: Vec<(Sum, Place)>,
    /// The fewest cells worth a unit of their own.
    pub least: usize,
    /// The members of the batch.
    pub count: usize,
}

pub(super) struct Launch {
    pub code: Code,
    /// With whether each is written.
    pub arguments: Vec<(Argument, bool)>,
    pub cubes: [u32; 2],
}

/// How a pass is shared among units and cubes.
struct Split {
    /// Units in a cube: across the lines, along them, and across the members.
    lanes: [usize; 3],
    /// Cubes: across the lines, along them, across the targets and across the members.
    cubes: [usize; 4],
    /// The cells of a line that one cube walks.
    strip: usize,
    /// Where each target's positions begin in `order`, and the positions sorted by target.
    sorted: Option<[Indices; 2]>,
}

impl Pass {
    /// Adds the launches that run `cell` everywhere and sum what it returns, one value for each
    /// sum. `scratch` gives room for so many values of each member.
    pub fn launches(
        self,
        cell: &dyn Fn(Cursor) -> Vec<Var<f64>>,
        scratch: &mut dyn FnMut(usize) -> Place,
        launches: &mut Vec<Launch>,
    ) {
        let split = self.split();
        let (lines, [tiles, strips, targets, _]) = (self.space[1 - self.along], split.cubes);
        let mut unfinished = Vec::new();
        let destination = |(sum, place): &(Sum, Place)| {
            let parts = match sum {
                Sum::Lines => [strips * targets, lines],
                Sum::Targets => [strips, targets * lines],
                Sum::Total => [strips * targets * tiles, 1],
            };
            if parts[0] == 1 {
                return place.clone();
            }
            let room = scratch(parts[0] * parts[1]);
            unfinished.push((parts, room.clone(), place.clone()));
            room
        };
        let places: Vec<_> = self.sums.iter().map(destination).collect();
        let cubes: usize = split.cubes.iter().product();
        let height = cubes.div_ceil(SIDE);
        let sides = [cubes.div_ceil(height), height];
        let (code, arguments) =
            record(split.lanes.iter().product(), || self.write(&split, sides[0], &places, cell));
        launches.push(Launch { code, arguments, cubes: sides.map(|side| side as u32) });
        for (space, parts, place) in unfinished {
            let sums = vec![(Sum::Lines, place)];
            let finish =
                Self { space, along: 0, targets: None, sums, least: 16, count: self.count };
            finish.launches(&|c| vec![parts.load(c.member, c.index(space))], scratch, launches);
        }
    }

    fn split(&self) -> Split {
        let sorted = self.targets.as_ref().map(|(targets, count)| {
            let mut order: Vec<usize> = (0..targets.len()).collect();
            order.sort_by_key(|&position| targets[position]);
            let start = |target| order.partition_point(|&position| targets[position] < target);
            [(0..=*count).map(start).collect::<Indices>(), order.into()]
        });
        let (targets, run) = sorted.as_ref().map_or((1, self.space[self.along]), |[starts, _]| {
            (starts.len() - 1, starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(1))
        });
        let (lines, up) = (self.space[1 - self.along], usize::next_power_of_two);
        // Sharing a line costs a sum in the cube, which is worth it only while units would idle.
        let idle = (CUBES * UNITS / 2).div_ceil(lines * targets * self.count);
        let wanted = up(run.div_ceil(self.least).min(idle));
        let walking = match self.along {
            0 => wanted.min(UNITS / up(lines).min(WARP)),
            _ => wanted.max(up(run).min(WARP)).min(UNITS),
        };
        let across = up(lines).min(UNITS / walking);
        let members = up(self.count).min(UNITS / (walking * across));
        let (tiles, groups) = (lines.div_ceil(across), self.count.div_ceil(members));
        let strips =
            run.div_ceil(walking * self.least).min(CUBES / (tiles * targets * groups)).max(1);
        Split {
            lanes: [across, walking, members],
            cubes: [tiles, strips, targets, groups],
            strip: run.div_ceil(strips),
            sorted,
        }
    }

    fn write(
        &self,
        split: &Split,
        width: usize,
        places: &[Place],
        cell: &dyn Fn(Cursor) -> Vec<Var<f64>>,
    ) {
        let (lines, [across, walking, members]) = (self.space[1 - self.along], split.lanes);
        let [tiles, _, targets, _] = split.cubes;
        let [unit, x, y] = position();
        let [tile, strip, target, group] = digits(y * width + x, split.cubes);
        // Neighbouring units take neighbouring columns.
        let (lane, walker, gap) = match self.along {
            0 => (unit % across, unit / across % walking, across),
            _ => (unit / walking % across, unit % walking, 1),
        };
        let (line, member) = (tile * across + lane, group * members + unit / (across * walking));
        let active = line.under(lines) & member.under(self.count);
        let totals: Vec<_> = places.iter().map(|_| Cell::new(Var::from(0.0))).collect();
        when(active, || {
            let [first, last] = match &split.sorted {
                Some([starts, _]) => [0u32, 1].map(|next| look_up(starts, target + next)),
                None => [0, self.space[self.along]].map(Var::from),
            };
            let (from, to) = (first + strip * split.strip, first + (strip + 1u32) * split.strip);
            for_each(from + walker, to.under(last).pick(to, last), walking, |step| {
                let step = split.sorted.as_ref().map_or(step, |[_, order]| look_up(order, step));
                let at = if self.along == 0 { [step, line] } else { [line, step] };
                let terms = cell(Cursor { member, at });
                totals.iter().zip(terms).for_each(|(total, term)| total.set(total.get() + term));
            });
        });
        for (((sum, _), place), total) in self.sums.iter().zip(places).zip(totals) {
            let part = strip * targets + target;
            let (lane, lanes, gap, at) = match sum {
                Sum::Total => (unit % (across * walking), across * walking, 1, part * tiles + tile),
                Sum::Targets if self.along == 1 => {
                    (walker, walking, gap, (strip * lines + line) * targets + target)
                }
                _ => (walker, walking, gap, part * lines + line),
            };
            let total = fold(total.get(), unit, lane, lanes, gap);
            when(active & lane.under(1u32), || place.store(member, at, total));
        }
    }
}

/// The digits of `number` in mixed `bases`, lowest first. The last takes all that is left.
fn digits(mut number: Var<u32>, bases: [usize; 4]) -> [Var<u32>; 4] {
    [0, 1, 2, 3].map(|position| {
        let digit = if position == 3 { number } else { number % bases[position] };
        number = number / bases[position];
        digit
    })
}

/// Sums `value` over `lanes` units that lie `gap` apart. Only lane 0 has the whole sum.
fn fold(value: Var<f64>, unit: Var<u32>, lane: Var<u32>, lanes: usize, gap: usize) -> Var<f64> {
    if lanes == 1 {
        return value;
    }
    share(unit, value);
    sync();
    for_each(1u32.into(), (lanes.ilog2() + 1).into(), 1, |level| {
        let half = Var::from(lanes) >> level;
        when(lane.under(half), || share(unit, shared(unit) + shared(unit + half * gap)));
        sync();
    });
    shared(unit)
}
