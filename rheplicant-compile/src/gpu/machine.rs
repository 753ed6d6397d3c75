//! One thread's device memory for a plan, and the calls that it makes.

use std::sync::Arc;

use super::Rows;
use super::frame::{Bindings, Frame};
use super::memory::{Block, VALUE};
use super::plan::Plan;
use crate::batch::Store;
use crate::cpu::zeros;
use crate::schedule::Slot;
use crate::{Array, Batch, Error};

/// The slow frame, and those for a single call, a full share of a batch, and the rest of a batch.
const MAX_FRAMES: usize = 4;

pub(crate) struct Machine {
    plan: Arc<Plan>,
    slow: Vec<Option<Array>>,
    /// The results of the slow work, and then the device's copies of the slow inputs.
    kept: Vec<(Slot, Arc<Block>)>,
    stale: bool,
    frames: Vec<Frame>,
    /// The inputs and the outputs of a single call, each end to end.
    ends: Option<Arc<[Block; 2]>>,
}

impl Clone for Machine {
    fn clone(&self) -> Self {
        Self::new(self.plan.clone(), self.slow.clone())
    }
}

impl Machine {
    pub fn new(plan: Arc<Plan>, slow: Vec<Option<Array>>) -> Self {
        Self { plan, slow, kept: Vec::new(), stale: true, frames: Vec::new(), ends: None }
    }

    pub fn set(&mut self, index: usize, value: Array) {
        self.slow[index] = Some(value);
        self.stale = true;
    }

    pub fn run(&mut self, inputs: &[&[f64]], outputs: &mut [&mut [f64]]) -> Result<(), Error> {
        let (gpu, plan) = (self.plan.gpu, self.plan.clone());
        gpu.guarded(|| {
            self.refresh()?;
            let block = |end: usize| gpu.allocate(plan.ends[end].iter().map(|(_, len)| len).sum());
            let ends = match &self.ends {
                Some(ends) => ends.clone(),
                None => self.ends.insert([block(0)?, block(1)?].into()).clone(),
            };
            let mut bindings = Bindings::new();
            for (slots, block) in plan.ends.iter().zip(&*ends) {
                slots.iter().fold(0, |start, &(slot, len)| {
                    bindings.push((slot, block, start));
                    start + len * VALUE
                });
            }
            match inputs {
                [only] => ends[0].write(bytemuck::cast_slice(only))?,
                _ => ends[0].write(bytemuck::cast_slice(&inputs.concat()))?,
            }
            self.frame(Some(1), [bindings])?.call(&ends[1], outputs)
        })
    }

    /// Queues `steps` applications to a batch. If it all fits one submission, that also brings back
    /// the `wanted` output; otherwise nothing is waited for.
    pub fn batch(
        &mut self,
        inputs: &[Batch],
        steps: usize,
        wanted: Option<usize>,
    ) -> Result<(Vec<Batch>, Option<Array>), Error> {
        let (gpu, plan, count) = (self.plan.gpu, self.plan.clone(), inputs[0].shape()[0]);
        let inputs = inputs.iter().map(|batch| batch.on(gpu)).collect::<Result<Vec<_>, _>>()?;
        gpu.guarded(|| {
            self.refresh()?;
            let empty =
                || plan.ends[1].iter().map(|&(_, len)| Rows::empty(gpu, [count, len])).collect();
            // Steps write to each set in turn.
            let mut sets =
                (0..steps.min(2)).map(|_| empty()).collect::<Result<Vec<Vec<_>>, _>>()?;
            let (share, mut read) = (plan.share(), None);
            for first in (0..count).step_by(share) {
                let bind = |step: usize| {
                    let from = if step == 0 { &inputs } else { &sets[(step - 1) % 2] };
                    let all = plan.ends.iter().flatten().zip(from.iter().chain(&sets[step % 2]));
                    all.map(|(&(slot, _), rows)| (slot, rows.locate(first).0, rows.locate(first).1))
                        .collect()
                };
                let frame =
                    self.frame(Some(share.min(count - first)), (0..steps.min(3)).map(bind))?;
                match wanted.filter(|_| steps == 1 && count <= share).map(|wanted| &sets[0][wanted])
                {
                    Some(rows) => {
                        let mut values = zeros(count * rows.shape()[1]);
                        frame.call(rows.locate(0).0, &mut [&mut values])?;
                        read = Some(Array::new(rows.shape(), values)?);
                    }
                    None => frame.queue(steps)?,
                }
            }
            let outputs = sets.swap_remove((steps - 1) % 2).into_iter();
            Ok((outputs.map(|rows| Batch(Store::Gpu(rows))).collect(), read))
        })
    }

    /// Queues the slow work, if it is due.
    fn refresh(&mut self) -> Result<(), Error> {
        if !self.stale {
            return Ok(());
        }
        let (gpu, rooms) = (self.plan.gpu, &self.plan.layout.rooms);
        // The old copies live until the new ones are made, so that one which is unchanged is found.
        let slow = self
            .slow
            .iter()
            .enumerate()
            .filter_map(|(index, array)| Some((index, array.as_ref()?)));
        let copies = slow
            .map(|(index, array)| Ok((Slot::Input(index), gpu.copy_of(array)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        self.kept.retain(|(slot, _)| matches!(slot, Slot::Room(_)));
        for (index, room) in
            rooms.iter().enumerate().filter(|(_, room)| !room.hot).skip(self.kept.len())
        {
            self.kept.push((Slot::Room(index), gpu.allocate(room.len)?.into()));
        }
        self.kept.extend(copies);
        self.frame(None, [Bindings::new()])?.queue(1)?;
        self.stale = false;
        Ok(())
    }

    /// The frame for `count`, with each turn bound.
    fn frame<'a>(
        &mut self,
        count: Option<usize>,
        turns: impl IntoIterator<Item = Bindings<'a>>,
    ) -> Result<&mut Frame, Error> {
        let position = match self.frames.iter().position(|frame| frame.count == count) {
            Some(position) => position,
            None => {
                if self.frames.len() == MAX_FRAMES {
                    self.frames.remove(1);
                }
                self.frames.push(Frame::new(&self.plan, count)?);
                self.frames.len() - 1
            }
        };
        for (turn, bindings) in turns.into_iter().enumerate() {
            let kept = self.kept.iter().map(|(slot, block)| (*slot, &**block, 0));
            self.frames[position].bind(turn, &bindings.into_iter().chain(kept).collect());
        }
        Ok(&mut self.frames[position])
    }
}
