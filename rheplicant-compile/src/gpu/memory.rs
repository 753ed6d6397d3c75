//! Device memory that kernels can address. It is kept for reuse, because a driver is slow to give it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cubecl::wgpu::{WgpuStorage, wgpu};
use cubecl_runtime::storage::ComputeStorage;

use super::{Gpu, lock};
use crate::{Array, Error};

pub(super) const VALUE: usize = size_of::<f64>();
/// Blocks up to a sixteenth of this many bytes are cut from buffers of this size.
const SLAB: usize = 16 << 20;
/// The most bytes that stay reserved in large blocks which nothing uses.
const MAX_IDLE: usize = 4 << 30;

#[derive(Clone, Debug)]
pub(super) struct Region {
    pub buffer: wgpu::Buffer,
    pub offset: usize,
    /// Where kernels find it.
    pub address: u64,
    capacity: usize,
}

/// A region, until it is dropped.
#[derive(Debug)]
pub(super) struct Block {
    pub gpu: Gpu,
    pub region: Region,
    /// The array that it is a copy of. Holding it keeps its address from being used again.
    original: Option<Array>,
}

#[derive(Default)]
pub(super) struct Memory {
    pool: Mutex<Pool>,
    /// The copies of arrays, by the address of their values.
    copies: Mutex<HashMap<usize, Weak<Block>>>,
}

#[derive(Default)]
struct Pool {
    /// By capacity.
    idle: HashMap<usize, Vec<Region>>,
    /// What is left of the last slab.
    slab: Option<Region>,
}

impl Pool {
    fn idle_bytes(&self) -> usize {
        self.idle
            .iter()
            .filter(|(bytes, _)| is_large(**bytes))
            .map(|(bytes, all)| bytes * all.len())
            .sum()
    }

    fn release(&mut self) {
        self.idle.retain(|&bytes, _| !is_large(bytes));
    }
}

fn is_large(bytes: usize) -> bool {
    bytes > SLAB / 16
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut pool = lock(&self.gpu.0.memory.pool);
        if is_large(self.region.capacity) && pool.idle_bytes() + self.region.capacity > MAX_IDLE {
            pool.release();
        }
        pool.idle.entry(self.region.capacity).or_default().push(self.region.clone());
    }
}

impl Gpu {
    /// Room for `len` values, with unknown contents.
    pub(super) fn allocate(self, len: usize) -> Result<Block, Error> {
        if len > self.0.max_len {
            return Err(Error::TooLarge { len, limit: self.0.max_len });
        }
        // Sizes step by at most an eighth, so that blocks can be used again for similar arrays.
        let capacity = (len * VALUE).max(1).next_multiple_of(256.max(len.next_power_of_two() / 2));
        let mut pool = lock(&self.0.memory.pool);
        let region = match pool.idle.get_mut(&capacity).and_then(Vec::pop) {
            Some(region) => region,
            None if is_large(capacity) => self.reserve(capacity, &mut pool)?,
            None => {
                let slab = match pool.slab.take().filter(|slab| slab.capacity >= capacity) {
                    Some(slab) => slab,
                    None => self.reserve(SLAB, &mut pool)?,
                };
                pool.slab = Some(Region {
                    buffer: slab.buffer.clone(),
                    offset: slab.offset + capacity,
                    address: slab.address + capacity as u64,
                    capacity: slab.capacity - capacity,
                });
                Region { capacity, ..slab }
            }
        };
        Ok(Block { gpu: self, region, original: None })
    }

    fn reserve(self, capacity: usize, pool: &mut Pool) -> Result<Region, Error> {
        use wgpu::BufferUsages as Usage;
        let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let mut storage = WgpuStorage::new(256, self.0.device.clone(), usage, true);
        let handle = storage.alloc(capacity as u64).or_else(|_| {
            pool.release();
            _ = self.0.device.poll(wgpu::PollType::wait_indefinitely());
            storage.alloc(capacity as u64)
        });
        let resource = handle.and_then(|handle| storage.get(&handle)).ok();
        let region = resource.and_then(|resource| {
            Some(Region {
                address: resource.address?.get(),
                buffer: resource.buffer,
                offset: 0,
                capacity,
            })
        });
        region.ok_or(Error::OutOfMemory(capacity))
    }

    /// A copy of `array` on the device. There is only one for as long as anything uses it.
    pub(super) fn copy_of(self, array: &Array) -> Result<Arc<Block>, Error> {
        let (mut copies, address) = (lock(&self.0.memory.copies), array.values().as_ptr().addr());
        if let Some(block) = copies.get(&address).and_then(Weak::upgrade) {
            return Ok(block);
        }
        let mut block = self.allocate(array.values().len())?;
        block.write(bytemuck::cast_slice(array.values()))?;
        block.original = Some(array.clone());
        let block = Arc::new(block);
        copies.retain(|_, block| block.strong_count() > 0);
        copies.insert(address, Arc::downgrade(&block));
        Ok(block)
    }
}
