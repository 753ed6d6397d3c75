//! The loops of a run over the rows and the vectors of a tile, and how operands are addressed.
//!
//! | Register | Holds |
//! |---|---|
//! | `rdi`, `rsi` | The buffers' starts, and the scratch |
//! | `rdx`, `r8` | The row, and the row to stop at |
//! | `rcx`, `r9` | The column, and the end of the whole vectors, in bytes |
//! | `r10` | The element's place in a whole array, in bytes |
//! | `r11` | The scratch, less that place for the tile's first element |
//! | `rax` | The start of whichever buffer is being read |
//! | `k1` | The lanes of the last, partial vector |
//! | `k2` | The outcome of a comparison |
//!
//! A callee may overwrite all of these, so nothing is saved. The red zone, the 128 bytes under the
//! stack, holds the first column, and then the start of the row of each gathered operand.
//!
//! An operand that `is_register` is a tile of the scratch. It reaches that memory only if a later
//! instruction outside the run reads it, or the processor's registers run out.

use std::collections::HashSet;

use iced_x86::IcedError;
use iced_x86::code_asm::*;

use super::body::{Body, Lanes};
use super::{Run, is_sum};
use crate::cpu::kernel::{Operand, SCRATCH};

pub(super) type Result<T = ()> = std::result::Result<T, Failed>;

/// The run cannot be encoded.
pub(super) struct Failed;

impl From<IcedError> for Failed {
    fn from(_: IcedError) -> Self {
        Self
    }
}

#[rustfmt::skip]
pub(super) const VECTORS: [AsmRegisterZmm; 32] = [
    zmm0, zmm1, zmm2, zmm3, zmm4, zmm5, zmm6, zmm7, zmm8, zmm9, zmm10, zmm11, zmm12, zmm13, zmm14, zmm15,
    zmm16, zmm17, zmm18, zmm19, zmm20, zmm21, zmm22, zmm23, zmm24, zmm25, zmm26, zmm27, zmm28, zmm29, zmm30, zmm31,
];
/// At most this many registers hold one thing throughout. `zmm0` and `zmm1` are for passing values.
const MAX_PINNED: usize = 18;

pub(super) struct Frame<'a> {
    pub code: &'a mut CodeAssembler,
    pub run: &'a Run<'a>,
    /// Whether the tile is walked as one long row, as it can be if no operand depends on where rows end.
    is_flat: bool,
    gathered: Vec<Operand>,
    /// The sums and the numbers that stay in registers, from `zmm2` on.
    pinned: Vec<Operand>,
    /// The buffer whose start is in `rax`.
    pub in_rax: Option<usize>,
    /// Whether any value passes through a tile of the scratch.
    pub is_spilled: bool,
}

/// Writes the function for `run`. Gives whether it uses a tile of the scratch.
pub(super) fn write(code: &mut CodeAssembler, run: &Run) -> Result<bool> {
    let (operands, [height, width]) = (run.operands(), run.kernel.space);
    let is_plain = |operand: &Operand| {
        let is_number = operand.row_stride == 0 && !operand.wide;
        operand.is_register || is_number || operand.is_whole(width)
    };
    let is_flat = height > 1 && run.kernel.tile[1] == width && operands.iter().all(is_plain);
    let gathered = operands.iter().copied().filter(|operand| operand.table.is_some()).collect();
    let mut frame =
        Frame { code, run, is_flat, gathered, pinned: Vec::new(), in_rax: None, is_spilled: false };
    let sums = run.instructions().iter().filter(|one| is_sum(one)).map(|one| one.out);
    frame.pinned = sums.filter(|sum| !frame.is_vector(sum)).collect();
    let sums = frame.pinned.len();
    let written: HashSet<_> = run.instructions().iter().map(|one| one.out).collect();
    let numbers = operands.iter().filter(|o| !frame.is_vector(o) && !written.contains(*o));
    let numbers: Vec<_> = numbers.take(MAX_PINNED - sums).collect();
    frame.pinned.extend(numbers);
    frame.loops(sums)?;
    Ok(frame.is_spilled)
}

/// The size of so many values, if an instruction can hold it.
fn bytes(values: usize) -> Result<i32> {
    i32::try_from(8 * values).map_err(|_| Failed)
}

impl Frame<'_> {
    /// The first `sums` of the pinned registers are sums.
    fn loops(&mut self, sums: usize) -> Result {
        let width = self.run.kernel.space[1];
        let [mut each_row, mut each_vector, mut rest, mut row_done] =
            [(); 4].map(|()| self.code.create_label());
        self.enter()?;
        self.fill_pinned(sums, false)?;
        self.code.set_label(&mut each_row)?;
        self.code.mov(rcx, qword_ptr(rsp - 8))?;
        self.code.imul_3(r10, rdx, bytes(width)?)?;
        self.code.add(r10, rcx)?;
        self.find_rows()?;
        self.fill_pinned(sums, true)?;
        if width == 1 && !self.is_flat {
            Body::write(self, Lanes::One)?;
        } else {
            self.code.cmp(rcx, r9)?;
            self.code.jae(rest)?;
            self.code.set_label(&mut each_vector)?;
            Body::write(self, Lanes::All)?;
            self.code.add(rcx, 64)?;
            self.code.add(r10, 64)?;
            self.code.cmp(rcx, r9)?;
            self.code.jb(each_vector)?;
            self.code.set_label(&mut rest)?;
            self.code.kortestb(k1, k1)?;
            self.code.jz(row_done)?;
            // Tiles are cut at whole vectors, so only a ragged width leaves a partial one.
            if !width.is_multiple_of(8) {
                Body::write(self, Lanes::Masked)?;
            }
            self.code.set_label(&mut row_done)?;
        }
        self.add_sums(sums, true)?;
        self.code.inc(rdx)?;
        self.code.cmp(rdx, r8)?;
        self.code.jb(each_row)?;
        self.add_sums(sums, false)?;
        self.code.vzeroupper()?;
        Ok(self.code.ret()?)
    }

    /// Sets up the registers. On entry `rdx` and `rcx` hold the tile's first row and column, and `r8`
    /// and `r9` its numbers of rows and columns.
    fn enter(&mut self) -> Result {
        let code = &mut *self.code;
        if self.is_flat {
            code.imul_2(r9, r8)?;
            code.mov(r8d, 1)?;
        }
        code.add(r8, rdx)?;
        code.shl(rcx, 3)?;
        code.mov(qword_ptr(rsp - 8), rcx)?;
        code.mov(r10d, r9d)?;
        code.and(r10d, 7)?;
        code.mov(eax, 0xff)?;
        code.bzhi(eax, eax, r10d)?;
        code.kmovb(k1, eax)?;
        code.and(r9, -8)?;
        code.lea(r9, rcx + r9 * 8)?;
        code.imul_3(r11, rdx, -bytes(self.run.kernel.space[1])?)?;
        code.sub(r11, rcx)?;
        Ok(code.add(r11, rsi)?)
    }

    /// Looks up the current row of each gathered operand.
    fn find_rows(&mut self) -> Result {
        for (slot, operand) in (2..).zip(&self.gathered) {
            let table = &self.run.kernel.tables[usize::from(operand.table.ok_or(Failed)?)];
            // The kernel holds the table, so its address outlasts this code.
            self.code.mov(rax, table.as_ptr().expose_provenance() as u64)?;
            self.code.imul_3(rax, qword_ptr(rax + rdx * 8), bytes(operand.row_stride as usize)?)?;
            match operand.place().buffer {
                SCRATCH => self.code.add(rax, rsi)?,
                buffer => self.code.add(rax, qword_ptr(rdi + bytes(buffer)?))?,
            }
            self.code.mov(qword_ptr(rsp - 8 * slot), rax)?;
        }
        Ok(())
    }

    /// The pinned registers that change with the row, or else the others.
    fn select(&self, by_row: bool) -> Vec<(usize, Operand)> {
        let all = self.pinned.iter().copied().enumerate();
        all.filter(|(_, operand)| (operand.row_stride > 0 || operand.table.is_some()) == by_row)
            .collect()
    }

    /// Zeroes the sums and loads the numbers.
    fn fill_pinned(&mut self, sums: usize, by_row: bool) -> Result {
        self.in_rax = None;
        for (index, operand) in self.select(by_row) {
            let register = VECTORS[2 + index];
            if index < sums {
                self.code.vxorpd(register, register, register)?;
            } else {
                let address = self.address(&operand)?;
                self.code.vbroadcastsd(register, qword_ptr(address))?;
            }
        }
        Ok(())
    }

    /// Adds the lanes of each sum to its place in memory.
    fn add_sums(&mut self, sums: usize, by_row: bool) -> Result {
        self.in_rax = None;
        for (index, operand) in self.select(by_row).into_iter().filter(|&(index, _)| index < sums) {
            let (sum, address) = (VECTORS[2 + index], self.address(&operand)?);
            let code = &mut *self.code;
            code.vshuff64x2(zmm0, sum, sum, 0x4e)?;
            code.vaddpd(zmm0, zmm0, sum)?;
            code.vextractf64x2(xmm1, zmm0, 1)?;
            code.vaddpd(xmm0, xmm0, xmm1)?;
            code.vunpckhpd(xmm1, xmm0, xmm0)?;
            code.vaddsd(xmm0, xmm0, xmm1)?;
            code.vaddsd(xmm0, xmm0, qword_ptr(address))?;
            code.vmovsd(qword_ptr(address), xmm0)?;
        }
        Ok(())
    }

    /// Whether neighbouring lanes have their own values.
    pub fn is_vector(&self, operand: &Operand) -> bool {
        operand.is_register || operand.wide || (self.is_flat && operand.row_stride > 0)
    }

    pub fn pinned(&self, operand: &Operand) -> Option<AsmRegisterZmm> {
        self.pinned.iter().position(|pinned| pinned == operand).map(|index| VECTORS[2 + index])
    }

    pub fn unpinned(&self) -> &'static [AsmRegisterZmm] {
        &VECTORS[2 + self.pinned.len()..]
    }

    /// Where the operand's current element is, until the next call.
    pub fn address(&mut self, operand: &Operand) -> Result<AsmMemoryOperand> {
        let (place, width) = (operand.place(), self.run.kernel.space[1]);
        let offset = bytes(place.offset)?;
        if operand.is_register {
            self.is_spilled = true;
            return Ok(r11 + r10 + offset);
        }
        let start = if let Some(slot) = self.gathered.iter().position(|other| other == operand) {
            self.code.mov(rax, qword_ptr(rsp - 8 * (slot as i32 + 2)))?;
            self.in_rax = None;
            rax
        } else if place.buffer == SCRATCH {
            rsi
        } else {
            if self.in_rax.replace(place.buffer) != Some(place.buffer) {
                self.code.mov(rax, qword_ptr(rdi + bytes(place.buffer)?))?;
            }
            rax
        };
        Ok(match (operand.table.is_none() && operand.row_stride > 0, operand.wide) {
            _ if operand.is_whole(width) => start + r10 + offset,
            // A column, a row and a number. For a gathered operand `start` is already its row.
            (true, _) => start + rdx * 8 + offset,
            (false, true) => start + rcx + offset,
            (false, false) => start + offset,
        })
    }
}
