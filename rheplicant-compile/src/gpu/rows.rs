//! The rows of a batch in device memory.

use std::sync::Arc;

use super::Gpu;
use super::memory::{Block, VALUE};
use crate::cpu::zeros;
use crate::{Array, Error, Shape};

/// Rows in as many blocks as the adapter's limit on one array requires.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    gpu: Gpu,
    shape: Shape,
    blocks: Arc<[Block]>,
}

impl Gpu {
    /// The rows of `width` values in one block. It is a power of two, so that a share of a batch
    /// which is one too lies in a single block of each array.
    pub(super) fn rows_in_block(self, width: usize) -> usize {
        1 << (self.0.max_len / width.max(1)).max(1).ilog2()
    }
}

impl Rows {
    pub(super) fn empty(gpu: Gpu, shape @ [count, width]: Shape) -> Result<Self, Error> {
        let height = gpu.rows_in_block(width);
        let block = |first: usize| gpu.allocate(height.min(count - first) * width);
        Ok(Self {
            gpu,
            shape,
            blocks: (0..count).step_by(height).map(block).collect::<Result<_, _>>()?,
        })
    }

    pub fn upload(gpu: Gpu, array: &Array) -> Result<Self, Error> {
        gpu.guarded(|| {
            let rows = Self::empty(gpu, array.shape())?;
            for (block, values) in rows.blocks.iter().zip(array.values().chunks(rows.block_len())) {
                block.write(bytemuck::cast_slice(values))?;
            }
            Ok(rows)
        })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn read(&self) -> Result<Array, Error> {
        let mut values = zeros(self.shape[0] * self.shape[1]);
        let mut parts = self.blocks.iter().zip(values.chunks_mut(self.block_len()));
        self.gpu.guarded(|| parts.try_for_each(|(block, values)| block.read(&mut [values])))?;
        Array::new(self.shape, values)
    }

    /// The block that holds a row, and the byte at which the row starts.
    pub(super) fn locate(&self, row: usize) -> (&Block, usize) {
        let height = self.gpu.rows_in_block(self.shape[1]);
        (&self.blocks[row / height], row % height * self.shape[1] * VALUE)
    }

    fn block_len(&self) -> usize {
        self.gpu.rows_in_block(self.shape[1]) * self.shape[1].max(1)
    }
}
