//! The instructions of a run on one vector, with its values in registers.

use iced_x86::code_asm::*;

use super::frame::{Failed, Frame, Result};
use super::is_sum;
use crate::cpu::kernel::{Action, Instruction, Operand};
use crate::program::{Binary, Compare, Unary};

/// Which lanes of the vector lie inside the tile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lanes {
    All,
    Masked,
    /// For a space one column wide. Kept apart from `Masked`, since a load waits long for a masked store.
    One,
}

/// A value in a register.
struct Held {
    operand: Operand,
    register: AsmRegisterZmm,
    last_read: usize,
    is_in_memory: bool,
}

pub(super) struct Body<'a, 'b> {
    frame: &'a mut Frame<'b>,
    lanes: Lanes,
    held: Vec<Held>,
    free: Vec<AsmRegisterZmm>,
}

impl<'a, 'b> Body<'a, 'b> {
    pub fn write(frame: &'a mut Frame<'b>, lanes: Lanes) -> Result {
        let (run, free) = (frame.run, frame.unpinned().to_vec());
        frame.in_rax = None;
        let mut body = Self { frame, lanes, held: Vec::new(), free };
        for (index, instruction) in run.range.clone().zip(run.instructions()) {
            let last_reads = run.last_reads[index];
            let mut args = [zmm0; 4];
            for (position, arg) in args.iter_mut().enumerate() {
                *arg = body.read(instruction, position, last_reads[position])?;
            }
            if is_sum(instruction) {
                body.sum(instruction, args)?;
            } else {
                let (operand, last_read) = (instruction.out, last_reads[4]);
                let register = body.allocate(instruction)?;
                compute(body.frame.code, &instruction.action, register, args)?;
                let is_in_memory = !operand.is_register || last_read >= run.range.end;
                if is_in_memory {
                    body.store(&operand, register)?;
                }
                body.held.push(Held { operand, register, last_read, is_in_memory });
            }
            let done = body.held.extract_if(.., |held| held.last_read <= index);
            body.free.extend(done.map(|held| held.register));
        }
        Ok(())
    }

    fn read(
        &mut self,
        user: &Instruction,
        position: usize,
        last_read: usize,
    ) -> Result<AsmRegisterZmm> {
        let operand = user.args[position];
        let held = self.held.iter().find(|held| held.operand == operand).map(|held| held.register);
        if let Some(register) = held.or(self.frame.pinned(&operand)) {
            return Ok(register);
        }
        let register = self.allocate(user)?;
        self.load(register, &operand)?;
        self.held.push(Held { operand, register, last_read, is_in_memory: true });
        Ok(register)
    }

    /// A free register. If there is none, the value that `user` does not read and that would stay
    /// longest gives up its own.
    fn allocate(&mut self, user: &Instruction) -> Result<AsmRegisterZmm> {
        if let Some(register) = self.free.pop() {
            return Ok(register);
        }
        let others = (0..self.held.len()).filter(|&at| !user.args.contains(&self.held[at].operand));
        let at = others.max_by_key(|&at| self.held[at].last_read).ok_or(Failed)?;
        let evicted = self.held.swap_remove(at);
        if !evicted.is_in_memory {
            self.store(&evicted.operand, evicted.register)?;
        }
        Ok(evicted.register)
    }

    fn load(&mut self, register: AsmRegisterZmm, operand: &Operand) -> Result {
        let lanes = if self.frame.is_vector(operand) { self.lanes } else { Lanes::One };
        let (address, code) = (self.frame.address(operand)?, &mut *self.frame.code);
        Ok(match lanes {
            Lanes::All => code.vmovupd(register, zmmword_ptr(address)),
            Lanes::Masked => code.vmovupd(register.k1().z(), zmmword_ptr(address)),
            Lanes::One => code.vbroadcastsd(register, qword_ptr(address)),
        }?)
    }

    fn store(&mut self, operand: &Operand, register: AsmRegisterZmm) -> Result {
        let (address, code) = (self.frame.address(operand)?, &mut *self.frame.code);
        Ok(match self.lanes {
            Lanes::All => code.vmovupd(zmmword_ptr(address), register),
            Lanes::Masked => code.vmovupd(zmmword_ptr(address).k1(), register),
            Lanes::One => {
                code.vmovapd(zmm1, register)?;
                code.vmovsd(qword_ptr(address), xmm1)
            }
        }?)
    }

    fn sum(&mut self, instruction: &Instruction, [a, b, ..]: [AsmRegisterZmm; 4]) -> Result {
        let mut term = a;
        if matches!(instruction.action, Action::SumProducts) {
            self.frame.code.vmulpd(zmm0, a, b)?;
            term = zmm0;
        }
        match self.frame.pinned(&instruction.out) {
            Some(total) if self.lanes == Lanes::All => {
                Ok(self.frame.code.vaddpd(total, total, term)?)
            }
            Some(total) => Ok(self.frame.code.vaddpd(total.k1(), total, term)?),
            None if self.lanes == Lanes::Masked => self.add_rest(&instruction.out, term),
            None => {
                self.load(zmm1, &instruction.out)?;
                self.frame.code.vaddpd(zmm0, zmm1, term)?;
                self.store(&instruction.out, zmm0)
            }
        }
    }

    /// Adds the end of a row to memory in whole pieces, which a later row can read back at once.
    /// A run that sums into rows is never flat, so the width gives the count of lanes.
    fn add_rest(&mut self, sums: &Operand, term: AsmRegisterZmm) -> Result {
        let rest = self.frame.run.kernel.space[1] % 8;
        let (mut address, code) = (self.frame.address(sums)?, &mut *self.frame.code);
        code.vmovapd(zmm0, term)?;
        for piece in [4, 2, 1].into_iter().filter(|piece| rest & piece != 0) {
            match piece {
                4 => code
                    .vaddpd(ymm1, ymm0, ymmword_ptr(address))
                    .and_then(|()| code.vmovupd(ymmword_ptr(address), ymm1)),
                2 => code
                    .vaddpd(xmm1, xmm0, xmmword_ptr(address))
                    .and_then(|()| code.vmovupd(xmmword_ptr(address), xmm1)),
                _ => code
                    .vaddsd(xmm1, xmm0, qword_ptr(address))
                    .and_then(|()| code.vmovsd(qword_ptr(address), xmm1)),
            }?;
            code.valignq(zmm0, zmm0, zmm0, piece as i32)?;
            address = address + 8 * piece as i32;
        }
        Ok(())
    }
}

/// `out` is none of the arguments.
fn compute(
    code: &mut CodeAssembler,
    action: &Action,
    out: AsmRegisterZmm,
    [a, b, x, y]: [AsmRegisterZmm; 4],
) -> Result {
    Ok(match *action {
        Action::Load => code.vmovapd(out, a),
        Action::Unary(Unary::Sqrt) => code.vsqrtpd(out, a),
        Action::Unary(Unary::Abs) => {
            code.vpsllq(out, a, 1)?;
            code.vpsrlq(out, out, 1)
        }
        Action::Binary(Binary::Add) => code.vaddpd(out, a, b),
        Action::Binary(Binary::Sub) => code.vsubpd(out, a, b),
        Action::Binary(Binary::Mul) => code.vmulpd(out, a, b),
        Action::Binary(Binary::Div) => code.vdivpd(out, a, b),
        Action::MultiplyAdd(negated) => {
            code.vmulpd(out, a, b)?;
            match negated {
                [true, _] => code.vsubpd(out, x, out),
                [_, true] => code.vsubpd(out, out, x),
                _ => code.vaddpd(out, out, x),
            }
        }
        Action::Choose(compare) => {
            match compare {
                Compare::Less => code.vcmpltpd(k2, a, b),
                Compare::LessEqual => code.vcmplepd(k2, a, b),
                Compare::Equal => code.vcmpeqpd(k2, a, b),
            }?;
            code.vblendmpd(out.k2(), y, x)
        }
        _ => return Err(Failed),
    }?)
}
