//! One thread's memory for a plan, and the loop over the plan's steps.
#![expect(unsafe_code, reason = "steps address the buffers that the plan has laid out")]

use std::slice;
use std::sync::Arc;

use faer::{Accum, MatMut, MatRef, Par};

use super::kernel::{Base, Buffers};
use super::loops::{SmallProduct, scatter, transpose};
use super::plan::{ARENA, LINE, Place, Plan, Step};

use crate::array::{Array, Shape, size};
use crate::host::Operand;
use crate::number::random::descend;
use crate::program::Op;

pub(crate) struct Machine {
    plan: Arc<Plan>,
    arch: pulp::Arch,
    /// The arena and then the scratch, with room to start on a cache line.
    memory: Vec<f64>,
    /// The slow inputs. Holding them keeps their entries in `bases` valid.
    slow: Vec<Option<Array>>,
    bases: Vec<Base>,
    stale: bool,
}

impl Machine {
    pub fn new(plan: Arc<Plan>, slow: Vec<Option<Array>>) -> Self {
        let mut memory = zeros(LINE + plan.arena_len + plan.scratch_len);
        let start = padding(&memory);
        plan.scalars.iter().for_each(|&(offset, value)| memory[start + offset] = value);
        let unset = Base(std::ptr::null_mut());
        let mut bases = vec![unset];
        bases.extend(slow.iter().map(|array| array.as_ref().map_or(unset, base)));
        bases.extend(plan.outputs.iter().map(|_| unset));
        bases.extend(plan.constants.iter().map(base));
        Self { plan, arch: pulp::Arch::new(), memory, slow, bases, stale: true }
    }

    /// `value` must have the shape of slow input `index`.
    pub fn set(&mut self, index: usize, value: Array) {
        assert_eq!(self.slow[index].as_ref().map(Array::shape), Some(value.shape()));
        self.bases[1 + index] = base(self.slow[index].insert(value));
        self.stale = true;
    }

    /// Gives `None` if the slices do not hold the plan's inputs and outputs whole.
    pub fn run(&mut self, inputs: &[&[f64]], outputs: &mut [&mut [f64]]) -> Option<()> {
        let plan = &*self.plan;
        bind(
            &mut self.bases,
            &plan.inputs,
            inputs.iter().map(|s| (s.as_ptr().cast_mut(), s.len())),
        )?;
        bind(
            &mut self.bases,
            &plan.outputs,
            outputs.iter_mut().map(|s| (s.as_mut_ptr(), s.len())),
        )?;
        let start = padding(&self.memory);
        let arena = self.memory[start..].as_mut_ptr();
        self.bases[ARENA] = Base(arena);
        let buffers =
            Buffers { bases: &self.bases, scratch: Base(arena.wrapping_add(plan.arena_len)) };
        for steps in &plan.steps[usize::from(!self.stale)..] {
            for step in steps {
                // SAFETY: every buffer was just bound, or is owned here, at the plan's length.
                // The plan writes only to the arena, the scratch and the outputs.
                unsafe {
                    match step {
                        Step::Kernel(kernel) => kernel.run(self.arch, buffers),
                        Step::Whole { op, args, out } => {
                            run_whole(op, args, *out, buffers, self.arch)
                        }
                    }
                }
            }
        }
        self.stale = false;
        Some(())
    }
}

impl Clone for Machine {
    fn clone(&self) -> Self {
        Self::new(self.plan.clone(), self.slow.clone())
    }
}

/// Fresh memory. A large block asks for huge pages, as NumPy's do: faulting in small ones can take
/// as long as the arithmetic that fills them.
pub fn zeros(len: usize) -> Vec<f64> {
    let values = vec![0.0; len];
    #[cfg(target_os = "linux")]
    if len >= 1 << 19 {
        let bytes = values.as_ptr().cast::<u8>();
        let skip = bytes.align_offset(1 << 16);
        // SAFETY: the range lies inside the vector, and this advice changes none of its contents.
        unsafe {
            libc::madvise(
                bytes.add(skip).cast_mut().cast(),
                size_of_val(&values[..]) - skip,
                libc::MADV_HUGEPAGE,
            )
        };
    }
    values
}

fn base(array: &Array) -> Base {
    Base(array.values().as_ptr().cast_mut())
}

fn padding(memory: &[f64]) -> usize {
    (memory.as_ptr().addr() / size_of::<f64>()).wrapping_neg() % LINE
}

/// Points each wanted buffer at the next stretch of the caller's slices.
fn bind(
    bases: &mut [Base],
    wanted: &[(usize, usize)],
    mut slices: impl Iterator<Item = (*mut f64, usize)>,
) -> Option<()> {
    let (mut address, mut left) = (std::ptr::null_mut(), 0);
    for &(buffer, len) in wanted {
        while left == 0 {
            (address, left) = slices.next()?;
        }
        bases[buffer] = Base(address);
        (address, left) = (address.wrapping_add(len), left.checked_sub(len)?);
    }
    Some(())
}

/// # Safety
/// `buffers` must be those of the plan that holds this step, with the lengths it asks for.
unsafe fn run_whole(
    op: &Op,
    args: &[(Place, Shape)],
    (place, shape): (Place, Shape),
    buffers: Buffers,
    arch: pulp::Arch,
) {
    // SAFETY: each array lies inside its buffer, and a result shares no memory with a live array.
    let out = unsafe { slice::from_raw_parts_mut(buffers.address(place), size(shape)) };
    // SAFETY: as above.
    let read = |&(place, shape): &(Place, Shape)| unsafe {
        (slice::from_raw_parts(buffers.address(place), size(shape)), shape)
    };
    let (x, [_, x_width]) = read(&args[0]);
    let [height, width] = shape;
    let matrix = |position: usize| {
        let (values, [rows, columns]) = read(&args[position]);
        MatRef::from_row_major_slice(values, rows, columns)
    };
    match op {
        Op::Reshape | Op::Concat(0) => {
            _ = args.iter().map(read).fold(0, |start, (part, _)| {
                out[start..][..part.len()].copy_from_slice(part);
                start + part.len()
            })
        }
        Op::Concat(_) => {
            _ = args.iter().map(read).fold(0, |start, (part, [_, columns])| {
                for (out, part) in out.chunks_exact_mut(width).zip(part.chunks_exact(columns)) {
                    out[start..][..columns].copy_from_slice(part);
                }
                start + columns
            })
        }
        Op::Gather(_, indices) => {
            for (out, x) in out.chunks_exact_mut(width).zip(x.chunks_exact(x_width)) {
                out.iter_mut().zip(&indices[..]).for_each(|(out, &index)| *out = x[index]);
            }
        }
        Op::Scatter(_, indices) => {
            out.fill(0.0);
            for (out, x) in out.chunks_exact_mut(width).zip(x.chunks_exact(x_width)) {
                scatter(out, x, indices);
            }
        }
        Op::Child(path) => {
            out.copy_from_slice(&descend([x[0] as u32, x[1] as u32], path).map(f64::from));
        }
        Op::Host(op) => {
            let operands = args.iter().map(read).map(|(values, shape)| Operand { values, shape });
            out.fill(0.0);
            op.0.run(&operands.collect::<Vec<_>>(), out);
        }
        Op::Transpose => transpose(out, x, [width, height]),
        Op::MatMul if SmallProduct::suits(shape, x_width) => {
            arch.dispatch(SmallProduct { out, a: x, b: read(&args[1]).0, inner: x_width, width })
        }
        Op::MatMul => {
            let out = MatMut::from_row_major_slice_mut(out, height, width);
            faer::linalg::matmul::matmul(out, Accum::Replace, matrix(0), matrix(1), 1.0, Par::Seq);
        }
        _ => unreachable!("every other operation is fused or is an alias"),
    }
}
