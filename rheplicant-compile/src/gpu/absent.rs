//! What stands for the GPU executor in a build without it. None of these types has a value.

use std::convert::Infallible;
use std::sync::Arc;

use burn::tensor::Device;

use crate::program::Program;
use crate::{Array, Batch, Error, Port, Shape};

/// A GPU that computes in float64. There is none without the `wgpu` feature.
#[derive(Clone, Copy, Debug)]
pub struct Gpu(Infallible);

pub(crate) struct Plan(Infallible);

#[derive(Clone)]
pub(crate) struct Machine(Infallible);

#[derive(Clone, Debug)]
pub(crate) struct Rows(Infallible);

pub(crate) fn is_wgpu(_: &Device) -> bool {
    false
}

pub(crate) fn open() -> Result<Gpu, Error> {
    Err(Error::MissingDevice("wgpu"))
}

pub(crate) fn open_f32() -> Result<(Device, String), Error> {
    Err(Error::MissingDevice("wgpu"))
}

impl Gpu {
    /// The adapter's name.
    pub fn name(&self) -> &str {
        match self.0 {}
    }
}

impl Plan {
    pub fn new(gpu: Gpu, _: &Program, _: &[Port]) -> Self {
        match gpu.0 {}
    }
}

impl Machine {
    pub fn new(plan: Arc<Plan>, _: Vec<Option<Array>>) -> Self {
        match plan.0 {}
    }

    pub fn set(&mut self, _: usize, _: Array) {
        match self.0 {}
    }

    pub fn run(&mut self, _: &[&[f64]], _: &mut [&mut [f64]]) -> Result<(), Error> {
        match self.0 {}
    }

    pub fn batch(
        &mut self,
        _: &[Batch],
        _: usize,
        _: Option<usize>,
    ) -> Result<(Vec<Batch>, Option<Array>), Error> {
        match self.0 {}
    }
}

impl Rows {
    pub fn upload(gpu: Gpu, _: &Array) -> Result<Self, Error> {
        match gpu.0 {}
    }

    pub fn shape(&self) -> Shape {
        match self.0 {}
    }

    pub fn read(&self) -> Result<Array, Error> {
        match self.0 {}
    }
}
