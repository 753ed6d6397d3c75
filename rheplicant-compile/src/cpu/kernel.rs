//! Runs a fused kernel, tile by tile.
#![expect(unsafe_code, reason = "operands are raw addresses that the plan has laid out")]

use std::ops::Range;
use std::slice;

use rayon::prelude::*;

use super::loops::{self, Source};
use super::native::Routine;
use super::plan::Place;
use super::random;
use crate::array::Shape;
use crate::program::{Binary, Compare, Draw, Indices, Unary};

/// The buffer that each block has to itself, for its registers and partial sums.
pub(super) const SCRATCH: usize = u32::MAX as usize;

/// The start of a buffer.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Base(pub *mut f64);

// SAFETY: blocks that run together only read shared buffers, or write tiles that do not overlap.
unsafe impl Send for Base {}
// SAFETY: as above.
unsafe impl Sync for Base {}

#[derive(Clone, Copy)]
pub(super) struct Buffers<'a> {
    pub bases: &'a [Base],
    pub scratch: Base,
}

impl Buffers<'_> {
    fn skip_scratch(self, len: usize) -> Self {
        Self { scratch: Base(self.scratch.0.wrapping_add(len)), ..self }
    }

    #[inline(always)]
    pub fn address(self, place: Place) -> *mut f64 {
        self.bases.get(place.buffer).unwrap_or(&self.scratch).0.wrapping_add(place.offset)
    }
}

/// How to find a tile's part of an array. It is kept small, so that a whole plan stays in cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Operand {
    offset: usize,
    buffer: u32,
    pub row_stride: u32,
    /// The place in the kernel's `tables` of the array's row for each of its own, where they differ.
    pub table: Option<u16>,
    /// Whether the array has more than one column.
    pub wide: bool,
    /// Whether there is a value for each element, not one for all.
    pub each: bool,
    /// Whether it is a tile of the scratch, and no part of an array.
    pub is_register: bool,
}

impl Operand {
    pub fn fixed(place: Place) -> Self {
        Self::strided(place, [1, 1], None)
    }

    pub fn register(offset: usize) -> Self {
        Self { each: true, is_register: true, ..Self::fixed(Place { buffer: SCRATCH, offset }) }
    }

    pub fn strided(place: Place, [height, width]: Shape, table: Option<u16>) -> Self {
        let row_stride =
            if height == 1 { 0 } else { width.try_into().expect("a row is under 2^32 long") };
        Self {
            offset: place.offset,
            buffer: place.buffer as u32,
            row_stride,
            table,
            wide: width > 1,
            each: width > 1,
            is_register: false,
        }
    }

    pub fn with_each(self, each: bool) -> Self {
        Self { each, ..self }
    }

    pub fn place(&self) -> Place {
        Place { buffer: self.buffer as usize, offset: self.offset }
    }

    /// Whether it lies in memory as a space of several rows of this width does.
    pub fn is_whole(&self, width: usize) -> bool {
        self.table.is_none() && self.row_stride as usize == width
    }

    /// The start of each of a tile's rows.
    #[inline(always)]
    fn rows<'a>(&self, kernel: &'a Kernel, buffers: Buffers, tile: Tile) -> Rows<'a> {
        let offset = self.offset + tile.column * usize::from(self.wide);
        Rows {
            start: buffers.address(Place { buffer: self.buffer as usize, offset }),
            stride: self.row_stride as usize,
            table: self.table.map_or(&[], |table| &kernel.tables[usize::from(table)]),
            first: tile.row,
        }
    }
}

#[derive(Clone, Copy)]
struct Rows<'a> {
    start: *mut f64,
    stride: usize,
    /// Empty if the rows are in order.
    table: &'a [usize],
    first: usize,
}

impl Rows<'_> {
    #[inline(always)]
    fn at(self, row: usize) -> *mut f64 {
        let row = self.first + row;
        self.start.wrapping_add(self.table.get(row).map_or(row, |&mapped| mapped) * self.stride)
    }
}

pub(super) enum Action {
    Unary(Unary),
    Binary(Binary),
    Choose(Compare),
    /// Whether the product is subtracted, and whether the third operand is.
    MultiplyAdd([bool; 2]),
    Random(Draw),
    /// Copies row by row.
    Load,
    Sum,
    SumProducts,
    /// Several of the others, as machine code. The instruction's operands go unused.
    Native(Routine),
}

pub(super) struct Instruction {
    pub action: Action,
    pub out: Operand,
    /// Unused places repeat the last operand.
    pub args: [Operand; 4],
}

impl Instruction {
    pub fn new(action: Action, out: Operand, args: &[Operand]) -> Self {
        Self { action, out, args: std::array::from_fn(|i| args[i.min(args.len() - 1)]) }
    }
}

pub(super) struct Kernel {
    pub space: Shape,
    /// Part of one row, or several whole rows: contiguous either way. Machine code alone needs neither.
    pub tile: Shape,
    pub blocks: usize,
    /// The scratch that one block needs.
    pub scratch_len: usize,
    pub instructions: Vec<Instruction>,
    pub tables: Vec<Indices>,
    /// For each sum: where a block gathers it, where the total goes, and its length.
    pub sums: Vec<(Place, Place, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Kernel {
    /// # Safety
    /// `buffers` must be those of the plan that holds this kernel, with the lengths it asks for.
    #[inline(always)]
    pub unsafe fn run(&self, arch: pulp::Arch, buffers: Buffers) {
        if self.blocks > 1 {
            // SAFETY: the caller's promise is passed on.
            return unsafe { self.run_on_threads(arch, buffers) };
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.run_block(arch, buffers, None) }
    }

    /// # Safety
    /// As for `run`.
    #[inline(never)]
    unsafe fn run_on_threads(&self, arch: pulp::Arch, buffers: Buffers) {
        let own = |block: usize| buffers.skip_scratch(block * self.scratch_len);
        let tiles = self.space[0].div_ceil(self.tile[0]) * self.space[1].div_ceil(self.tile[1]);
        (0..self.blocks).into_par_iter().for_each(|block| {
            let share = tiles * block / self.blocks..tiles * (block + 1) / self.blocks;
            // SAFETY: each block has its own scratch, and its own tiles of every array it writes.
            unsafe { self.run_block(arch, own(block), Some(share)) }
        });
        for &(partial, total, len) in &self.sums {
            // SAFETY: the plan gives the total `len` values, apart from the scratch.
            let total = unsafe { slice::from_raw_parts_mut(buffers.address(total), len) };
            total.fill(0.0);
            for block in 0..self.blocks {
                // SAFETY: every block has finished, and has `len` values at `partial`.
                let part = unsafe { slice::from_raw_parts(own(block).address(partial), len) };
                total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
            }
        }
    }

    /// Runs the tiles of `share`, or all of them.
    ///
    /// # Safety
    /// As for `run`, and no other thread may use this scratch or these tiles.
    #[inline(never)]
    unsafe fn run_block(&self, arch: pulp::Arch, buffers: Buffers, share: Option<Range<usize>>) {
        arch.dispatch(Block { kernel: self, buffers, share });
    }
}

/// The arguments of `run_block`, which alone makes one. A closure would do the same, but is not
/// reliably inlined into the function that pulp compiles for each instruction set.
struct Block<'a> {
    kernel: &'a Kernel,
    buffers: Buffers<'a>,
    share: Option<Range<usize>>,
}

impl pulp::WithSimd for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, simd: S) {
        let Self { kernel, buffers, share } = self;
        let ([height, width], [rows, columns]) = (kernel.space, kernel.tile);
        let (mut row, mut column, mut left) = share.map_or((0, 0, usize::MAX), |share| {
            let across = width.div_ceil(columns);
            (share.start / across * rows, share.start % across * columns, share.len())
        });
        for &(partial, _, len) in &kernel.sums {
            // SAFETY: the plan gives each sum `len` values of its own.
            unsafe { slice::from_raw_parts_mut(buffers.address(partial), len) }.fill(0.0);
        }
        if kernel.space == [1, 1] {
            // The same code, which the compiler strips of its loops.
            let tile = Tile { row: 0, column: 0, rows: 1, columns: 1 };
            for instruction in &kernel.instructions {
                // SAFETY: this is the whole space that the instruction was encoded for.
                unsafe { instruction.run(simd, kernel, buffers, tile) };
            }
            return;
        }
        while left > 0 && row < height {
            let tile = Tile {
                row,
                column,
                rows: rows.min(height - row),
                columns: columns.min(width - column),
            };
            for instruction in &kernel.instructions {
                // SAFETY: the tile lies inside the space that the instruction was encoded for.
                unsafe { instruction.run(simd, kernel, buffers, tile) };
            }
            (row, column) =
                if column + columns < width { (row, column + columns) } else { (row + rows, 0) };
            left -= 1;
        }
    }
}

impl Instruction {
    /// # Safety
    /// As for `Kernel::run_block`. Every slice made below then lies inside its buffer, and the one
    /// written overlaps none that is read, since a result never shares a live operand's memory.
    #[inline(always)]
    unsafe fn run<S: pulp::Simd>(&self, simd: S, kernel: &Kernel, buffers: Buffers, tile: Tile) {
        let len = tile.rows * tile.columns;
        macro_rules! at {
            ($operand:expr) => {
                $operand.rows(kernel, buffers, tile).at(0)
            };
        }
        macro_rules! arg {
            ($position:expr) => {
                source(&self.args[$position], at!(self.args[$position]), len)
            };
        }
        // SAFETY: see above.
        unsafe {
            let out = at!(self.out);
            match &self.action {
                Action::Native(routine) => routine.call(buffers, tile),
                Action::Binary(op) => {
                    loops::binary(simd, *op, slice::from_raw_parts_mut(out, len), arg!(0), arg!(1))
                }
                Action::MultiplyAdd(negated) => {
                    loops::multiply_add(
                        simd,
                        slice::from_raw_parts_mut(out, len),
                        [arg!(0), arg!(1), arg!(2)],
                        *negated,
                    );
                }
                Action::Choose(compare) => {
                    loops::choose(
                        simd,
                        *compare,
                        slice::from_raw_parts_mut(out, len),
                        [arg!(0), arg!(1), arg!(2), arg!(3)],
                    );
                }
                Action::Unary(op) => {
                    let out = slice::from_raw_parts_mut(out, len);
                    let (x, len) = (at!(self.args[0]), if self.args[0].each { len } else { 1 });
                    let (first, rest) = out.split_at_mut(len);
                    loops::unary(*op, first, slice::from_raw_parts(x, len));
                    rest.fill(first[0]);
                }
                Action::Random(draw) => {
                    let key = at!(self.args[0]).cast::<[f64; 2]>().read().map(|word| word as u32);
                    let first = (tile.row * kernel.space[1] + tile.column) as u64;
                    random::fill(*draw, key, first, slice::from_raw_parts_mut(out, len));
                }
                Action::Load => {
                    let from = self.args[0].rows(kernel, buffers, tile);
                    let line = |row: usize| {
                        slice::from_raw_parts_mut(out.add(row * tile.columns), tile.columns)
                    };
                    if self.args[0].each {
                        for row in 0..tile.rows {
                            loops::copy(
                                simd,
                                line(row),
                                Source::Each(slice::from_raw_parts(from.at(row), tile.columns)),
                            );
                        }
                    } else {
                        for row in 0..tile.rows {
                            loops::copy(simd, line(row), Source::All(*from.at(row)));
                        }
                    }
                }
                Action::Sum | Action::SumProducts => {
                    let a = arg!(0);
                    let b =
                        if matches!(self.action, Action::Sum) { Source::All(1.0) } else { arg!(1) };
                    if self.out.row_stride == 0 && !self.out.each {
                        *out += loops::dot(simd, len, a, b);
                        return;
                    }
                    let sums = self.out.rows(kernel, buffers, tile);
                    if self.out.each {
                        return loops::add_rows(simd, [tile.rows, tile.columns], a, b, |row| {
                            slice::from_raw_parts_mut(sums.at(row), tile.columns)
                        });
                    }
                    for row in 0..tile.rows {
                        *sums.at(row) += loops::dot(
                            simd,
                            tile.columns,
                            a.skip(row * tile.columns),
                            b.skip(row * tile.columns),
                        );
                    }
                }
            }
        }
    }
}

/// # Safety
/// `address` must hold `len` values if the operand has one for each element, and one otherwise.
#[inline(always)]
unsafe fn source<'a>(operand: &Operand, address: *const f64, len: usize) -> Source<'a> {
    // SAFETY: the caller's promise.
    unsafe {
        if operand.each {
            Source::Each(slice::from_raw_parts(address, len))
        } else {
            Source::All(*address)
        }
    }
}

impl Source<'_> {
    #[inline(always)]
    fn skip(self, count: usize) -> Self {
        match self {
            Self::Each(values) => Self::Each(&values[count..]),
            all => all,
        }
    }
}
