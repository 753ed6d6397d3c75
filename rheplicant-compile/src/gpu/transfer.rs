//! Moves values between the host and a block, in parcels of a bounded size.

use std::sync::mpsc::{Receiver, channel};

use cubecl::wgpu::wgpu;

use super::memory::Block;
use super::{Gpu, lock};
use crate::Error;

/// The most bytes that pass to or from the device at once.
const PARCEL: usize = 16 << 20;

/// Commands that end by copying part of a block to where the host can read it.
pub(super) struct Request {
    commands: wgpu::CommandBuffer,
    outbox: wgpu::Buffer,
    len: u64,
    mapped: Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Block {
    /// Queues a write from the start of the block.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        for (at, parcel) in (self.region.offset..).step_by(PARCEL).zip(bytes.chunks(PARCEL)) {
            self.gpu.0.queue.write_buffer(&self.region.buffer, at as u64, parcel);
            if bytes.len() > PARCEL {
                self.gpu.submit(self.gpu.encoder().finish())?;
            }
        }
        Ok(())
    }

    /// `work`, and then a copy of the first parcel of these `bytes`.
    pub fn request(
        &self,
        mut work: wgpu::CommandEncoder,
        bytes: std::ops::Range<usize>,
    ) -> Request {
        let len = bytes.len().min(PARCEL) as u64;
        let size = len.next_power_of_two();
        let spare =
            lock(&self.gpu.0.outboxes).extract_if(.., |buffer| buffer.size() == size).next();
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let (outbox, (sender, mapped)) =
            (spare.unwrap_or_else(|| self.gpu.buffer(size, usage)), channel());
        work.copy_buffer_to_buffer(
            &self.region.buffer,
            (self.region.offset + bytes.start) as u64,
            &outbox,
            0,
            len,
        );
        work.map_buffer_on_submit(&outbox, wgpu::MapMode::Read, ..len, move |result| {
            _ = sender.send(result)
        });
        Request { commands: work.finish(), outbox, len, mapped }
    }

    /// Fills `outputs` in turn from the start of the block.
    pub fn read(&self, outputs: &mut [&mut [f64]]) -> Result<(), Error> {
        self.read_by(self.request(self.gpu.encoder(), 0..bytes_in(outputs)), || (), outputs)
    }

    /// The same, given the request for the first parcel. `meanwhile` runs while the device works.
    pub fn read_by(
        &self,
        first: Request,
        meanwhile: impl FnOnce(),
        outputs: &mut [&mut [f64]],
    ) -> Result<(), Error> {
        let total = bytes_in(outputs);
        let mut outputs =
            outputs.iter_mut().map(|values| bytemuck::cast_slice_mut::<_, u8>(values));
        let mut output: &mut [u8] = &mut [];
        let mut take = |mut bytes: &[u8]| {
            while !bytes.is_empty() {
                if output.is_empty() {
                    output = outputs.next().expect("the outputs hold `total` bytes");
                }
                let len = output.len().min(bytes.len());
                let (part, rest) = std::mem::take(&mut output).split_at_mut(len);
                part.copy_from_slice(&bytes[..len]);
                (output, bytes) = (rest, &bytes[len..]);
            }
        };
        first.send(self.gpu, meanwhile, &mut take)?;
        let mut later = (PARCEL..total).step_by(PARCEL);
        later.try_for_each(|start| {
            self.request(self.gpu.encoder(), start..total).send(self.gpu, || (), &mut take)
        })
    }
}

impl Request {
    fn send(
        self,
        gpu: Gpu,
        meanwhile: impl FnOnce(),
        take: impl FnOnce(&[u8]),
    ) -> Result<(), Error> {
        let submission = gpu.submit(self.commands)?;
        meanwhile();
        gpu.wait_for(submission, &self.mapped)?.map_err(Error::lost)?;
        take(&self.outbox.get_mapped_range(..self.len).map_err(Error::lost)?);
        self.outbox.unmap();
        lock(&gpu.0.outboxes).push(self.outbox);
        Ok(())
    }
}

pub(super) fn bytes_in(outputs: &[&mut [f64]]) -> usize {
    outputs.iter().map(|values| size_of_val(*values)).sum()
}
