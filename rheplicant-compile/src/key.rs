//! Counter-based random keys: Threefry-2x32 with 20 rounds (Salmon et al. 2011).

use std::convert::Infallible;

use burn::tensor::{DType, Device, Tensor};

use crate::array::{Array, Shape, size};
use crate::cpu::random::Fill;
use crate::number::random::{descend, halves, threefry, unit};
use crate::program::Draw;
use crate::{Batch, Error, trace};

/// The name of one stream of random numbers. Draws are a pure function of it, and equal JAX's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Key {
    words: [u32; 2],
    /// Set inside a trace, for a key that descends from an input of the program.
    #[serde(skip)]
    traced: Option<trace::KeyHandle>,
}

impl Key {
    /// The key of a seed.
    pub fn new(seed: u64) -> Self {
        Self { words: halves(seed), traced: None }
    }

    /// The independent key numbered `index`: one for each chain, night or purpose.
    pub fn child(self, index: u64) -> Self {
        let traced = self.traced.and_then(|parent| trace::child_key(parent, index));
        Self { words: descend(self.words, &[index]), traced }
    }

    /// A key to draw from, and a key to carry on with.
    pub fn split(self) -> (Self, Self) {
        (self.child(0), self.child(1))
    }

    /// The two 32-bit words.
    pub fn words(self) -> [u32; 2] {
        if self.traced.is_some() {
            trace::refuse("draws random numbers on the host");
        }
        self.words
    }

    /// Standard normal draws.
    pub fn normal(self, shape: Shape, device: &Device) -> Tensor<2> {
        self.draw(Draw::Normal, shape, device)
    }

    /// Uniform draws on [0, 1).
    pub fn uniform(self, shape: Shape, device: &Device) -> Tensor<2> {
        self.draw(Draw::Uniform, shape, device)
    }

    /// A generator for draws on the host.
    pub fn stream(self) -> Stream {
        Stream { words: self.words(), counter: 0 }
    }

    /// The key as the value of a 1 x 2 input of a function.
    pub fn to_values(self) -> [f64; 2] {
        self.words().map(f64::from)
    }

    /// Keys as a batch, with one in each row.
    pub fn batch(keys: impl IntoIterator<Item = Self>) -> Batch {
        let words = Array::row(keys.into_iter().flat_map(Self::to_values).collect::<Vec<_>>());
        words.reshaped([words.values().len() / 2, 2]).into()
    }

    /// The key that a [`Port::key`](crate::Port::key) holds.
    pub fn from_tensor(input: &Tensor<2>) -> Result<Self, Error> {
        if let Some(handle) = trace::input_key(input) {
            return Ok(Self { words: [0, 0], traced: Some(handle) });
        }
        if input.dtype() != DType::F64 {
            let (expected, found) =
                ("must take a key as `Port::key()`".into(), "one in float32".into());
            return Err(Error::Call { expected, found });
        }
        match *Array::from_tensor(input.clone())?.values() {
            [high, low] => Ok(Self { words: [high as u32, low as u32], traced: None }),
            ref other => Err(Error::Length { shape: [1, 2], len: other.len() }),
        }
    }

    fn draw(self, draw: Draw, shape: Shape, device: &Device) -> Tensor<2> {
        self.traced.and_then(|key| trace::random(key, draw, shape, device)).unwrap_or_else(|| {
            let mut values = vec![0.0; size(shape)];
            self.stream().fill(draw, &mut values);
            Array::row(values).reshaped(shape).to_tensor(device)
        })
    }
}

/// The numbers of one key, in order. It is a `rand` generator.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Stream {
    words: [u32; 2],
    counter: u64,
}

impl Stream {
    /// A uniform draw on [0, 1).
    pub fn uniform(&mut self) -> f64 {
        unit(self.next().map(i64::from))
    }

    /// A standard normal draw.
    pub fn normal(&mut self) -> f64 {
        let mut value = [0.0];
        self.fill_normal(&mut value);
        value[0]
    }

    /// Overwrites `values` with standard normal draws.
    pub fn fill_normal(&mut self, values: &mut [f64]) {
        self.fill(Draw::Normal, values);
    }

    fn fill(&mut self, draw: Draw, values: &mut [f64]) {
        let first = self.counter;
        self.counter += values.len() as u64;
        pulp::Arch::new().dispatch(Fill { draw, key: self.words, first, values });
    }

    fn next(&mut self) -> [u32; 2] {
        self.counter += 1;
        threefry(self.words, halves(self.counter - 1))
    }

    fn bits(&mut self) -> u64 {
        let [high, low] = self.next().map(u64::from);
        (high << 32) | low
    }
}

impl rand::TryRng for Stream {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok((self.bits() >> 32) as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.bits())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.bits().to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}
