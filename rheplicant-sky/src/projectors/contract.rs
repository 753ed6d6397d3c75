//! A host operation for any sum that is linear in each of a beam, a sky and a record.
//!
//! Given two of the three, the gradient by the third is the projection, its adjoint, or the gradient
//! by the beam. The derivatives of each are again one of the three.

use std::fmt::Debug;

use burn::tensor::Tensor;
use rayon::prelude::*;
use rheplicant::Shape;
use rheplicant_compile::{Error, HostOp, Operand};

use crate::harmonics::within_limit;

/// With fewer values in the inputs than this, a light contraction stays on one thread.
const THREADED: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Slot {
    Beam,
    Sky,
    Record,
}

impl Slot {
    fn others(self) -> [Self; 2] {
        match self {
            Self::Beam => [Self::Sky, Self::Record],
            Self::Sky => [Self::Beam, Self::Record],
            Self::Record => [Self::Beam, Self::Sky],
        }
    }
}

/// One channel's rows of the two given slots, in order, and of the result.
pub(super) type Channel<'a> = ([&'a [f64]; 2], &'a mut [f64]);

/// Such a sum, for each channel on its own.
pub(super) trait Form: Clone + Debug + PartialEq + Send + Sync + 'static {
    /// Whether a channel's work is far more than reading its rows.
    const IS_HEAVY: bool;

    fn width(&self, slot: Slot) -> usize;

    /// Adds the gradient by `wanted` to each channel's result. `shared` says which given slots have one
    /// row for all channels.
    fn contract(&self, wanted: Slot, shared: [bool; 2], channels: &mut [Channel]);

    /// The same in tensor code.
    fn tensor_code(&self, wanted: Slot, given: [Tensor<2>; 2]) -> Result<Tensor<2>, Error>;
}

/// Takes the other two slots in order, each with a row for each channel or one for all.
#[derive(Debug, PartialEq)]
pub(super) struct Contract<F> {
    pub form: F,
    pub wanted: Slot,
}

impl<F: Form> HostOp for Contract<F> {
    fn name(&self) -> &'static str {
        "the projection through a beam"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        within_limit([inputs[0][0].max(inputs[1][0]), self.form.width(self.wanted)])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let given = |channel: usize| {
            [inputs[0], inputs[1]].map(|Operand { values, shape: [rows, width] }| {
                &values[channel % rows * width..][..width]
            })
        };
        let rows = out.chunks_exact_mut(self.form.width(self.wanted)).enumerate();
        let mut channels: Vec<_> = rows.map(|(channel, out)| (given(channel), out)).collect();
        let shared = [0, 1].map(|input| inputs[input].shape[0] == 1);
        if !F::IS_HEAVY && channels.len() * inputs[0].shape[1] < THREADED {
            return self.form.contract(self.wanted, shared, &mut channels);
        }
        let share = channels.len().div_ceil(rayon::current_num_threads());
        channels
            .par_chunks_mut(share)
            .for_each(|share| self.form.contract(self.wanted, shared, share));
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        let slots = self.wanted.others();
        let mut given = [inputs[1 - index].clone(), cotangent];
        if self.wanted < slots[1 - index] {
            given.reverse();
        }
        let gradient = Self { form: self.form.clone(), wanted: slots[index] }.apply(&given)?;
        Ok(if inputs[index].dims()[0] == 1 { gradient.sum_dim(0) } else { gradient })
    }

    fn is_linear(&self, varying: &[bool]) -> bool {
        varying.contains(&false)
    }

    fn tensor_code(&self, inputs: &[Tensor<2>]) -> Option<Result<Tensor<2>, Error>> {
        Some(self.form.tensor_code(self.wanted, [inputs[0].clone(), inputs[1].clone()]))
    }
}
