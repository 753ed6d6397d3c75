//! Turns runs of arithmetic into machine code, on processors with AVX-512.
//!
//! An instruction by itself reads its tile from the cache and writes one back. A run keeps each
//! vector in a register from its first instruction to its last. Element by element the two agree to
//! the bit; only the order of a sum differs.
#![expect(unsafe_code, reason = "the generated code is called through a pointer")]

mod body;
mod frame;

use std::collections::HashMap;
use std::sync::LazyLock;

use iced_x86::code_asm::CodeAssembler;
use memmap2::{Mmap, MmapMut};

use super::kernel::{Action, Base, Buffers, Instruction, Kernel, Operand, Tile};
use super::plan::Step;
use crate::program::{Binary, Unary};

/// The most sums and gathered operands that a run has together. Each may hold a register throughout,
/// and a word of the red zone, which has 16.
const MAX_HELD: usize = 12;
/// A kernel that is one run needs no tile to fit the cache, so its tiles are this much taller.
const TALLER: usize = 16;

/// Whether runs become machine code. `RHEPLICANT_MACHINE_CODE=0` forbids it.
pub(super) static IS_AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    if is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("bmi2")
    {
        return std::env::var_os("RHEPLICANT_MACHINE_CODE").is_none_or(|value| value != "0");
    }
    false
});

/// The code of one run, in the System V convention. It lives as long as the mapping that [`compile`]
/// returned.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Routine(unsafe extern "C" fn(*const Base, *mut f64, usize, usize, usize, usize));

impl Routine {
    /// # Safety
    /// As for the instructions that it stands for.
    #[inline(always)]
    pub unsafe fn call(self, buffers: Buffers, Tile { row, column, rows, columns }: Tile) {
        // SAFETY: the code touches the same addresses as those instructions would.
        unsafe { self.0(buffers.bases.as_ptr(), buffers.scratch.0, row, column, rows, columns) }
    }
}

/// Replaces each run in the kernels of `steps`, and returns the memory that holds their code.
/// Nothing is replaced where the system forbids executable memory, or an offset passes 2 GiB.
pub(super) fn compile<'a>(steps: impl Iterator<Item = &'a mut Step>) -> Option<Mmap> {
    let (mut bytes, mut found) = (Vec::new(), Vec::new());
    for step in steps {
        let Step::Kernel(kernel) = step else { continue };
        let (last_reads, mut written) = (last_reads(&kernel.instructions), Vec::new());
        let mut is_spilled = false;
        for range in runs(&kernel.instructions) {
            let mut code = CodeAssembler::new(64).ok()?;
            code.set_prefer_vex(false);
            let run = Run { kernel, range: range.clone(), last_reads: &last_reads };
            is_spilled |= frame::write(&mut code, &run).ok()?;
            bytes.resize(bytes.len().next_multiple_of(64), 0);
            written.push((range.start, bytes.len()));
            bytes.extend(code.assemble(0).ok()?);
        }
        found.push((kernel, written, is_spilled));
    }
    let mut map = MmapMut::map_anon(bytes.len().max(1)).ok()?;
    map[..bytes.len()].copy_from_slice(&bytes);
    let map = map.make_exec().ok()?;
    for (kernel, written, is_spilled) in found {
        for (first, start) in written {
            // SAFETY: a function of this signature starts there.
            let routine =
                unsafe { std::mem::transmute::<*const u8, Routine>(map[start..].as_ptr()) };
            kernel.instructions[first].action = Action::Native(routine);
        }
        // The first instruction of each run now stands for the others.
        kernel.instructions.retain(|instruction| !is_arithmetic(instruction));
        // Tiles grow only if none is kept in the scratch, which has room for the old height.
        if !is_spilled
            && matches!(kernel.instructions[..], [Instruction { action: Action::Native(_), .. }])
        {
            let share = kernel.space[0].div_ceil(kernel.blocks);
            kernel.tile[0] = share.min(TALLER * kernel.tile[0]);
        }
    }
    Some(map)
}

/// Some consecutive instructions of a kernel.
struct Run<'a> {
    kernel: &'a Kernel,
    range: std::ops::Range<usize>,
    /// For each instruction of the kernel, the last to read each of its four operands, and its result.
    last_reads: &'a [[usize; 5]],
}

impl Run<'_> {
    fn instructions(&self) -> &[Instruction] {
        &self.kernel.instructions[self.range.clone()]
    }

    /// The distinct operands that are read or written.
    fn operands(&self) -> indexmap::IndexSet<Operand> {
        self.instructions().iter().flat_map(|one| one.args.into_iter().chain([one.out])).collect()
    }
}

fn is_sum(instruction: &Instruction) -> bool {
    matches!(instruction.action, Action::Sum | Action::SumProducts)
}

/// Whether it belongs in a run.
fn is_arithmetic(instruction: &Instruction) -> bool {
    match instruction.action {
        Action::Unary(op) => matches!(op, Unary::Abs | Unary::Sqrt),
        Action::Binary(op) => !matches!(op, Binary::Pow | Binary::Atan2),
        Action::Random(_) | Action::Native(_) => false,
        Action::Choose(_) | Action::MultiplyAdd(_) | Action::Load => true,
        Action::Sum | Action::SumProducts => true,
    }
}

/// Every stretch of arithmetic, cut where it would pass [`MAX_HELD`].
fn runs(instructions: &[Instruction]) -> Vec<std::ops::Range<usize>> {
    let (mut runs, mut held) = (Vec::<std::ops::Range<usize>>::new(), 0);
    for (index, instruction) in
        instructions.iter().enumerate().filter(|(_, one)| is_arithmetic(one))
    {
        let gathered = instruction.args.iter().filter(|arg| arg.table.is_some()).count();
        let needs = usize::from(is_sum(instruction)) + gathered;
        match runs.last_mut().filter(|run| run.end == index && held + needs <= MAX_HELD) {
            Some(run) => (run.end, held) = (index + 1, held + needs),
            None => {
                runs.push(index..index + 1);
                held = needs;
            }
        }
    }
    runs
}

/// A tile of the scratch holds one value after another, so each write to it starts a new count.
fn last_reads(instructions: &[Instruction]) -> Vec<[usize; 5]> {
    let (mut last, mut all) = (HashMap::new(), vec![[0; 5]; instructions.len()]);
    for (index, instruction) in instructions.iter().enumerate().rev() {
        all[index][4] = last.remove(&instruction.out).unwrap_or(index);
        for (position, &arg) in instruction.args.iter().enumerate() {
            all[index][position] = *last.entry(arg).or_insert(index);
        }
    }
    all
}
