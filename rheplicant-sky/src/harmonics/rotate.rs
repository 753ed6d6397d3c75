//! The rotation of harmonic coefficients, as a host operation.

use std::sync::Arc;

use burn::tensor::Tensor;
use rayon::prelude::*;
use rheplicant::Shape;
use rheplicant_compile::{Error, HostOp, Operand};

use super::{Degrees, Turner};
use crate::Rotation;

/// The rows that a thread rotates together.
const BLOCK: usize = 16;

/// Rotates each row by the next of `rotations`, which repeat.
#[derive(Debug, PartialEq)]
pub(crate) struct Rotate {
    pub degrees: Degrees,
    pub rotations: Arc<[Rotation]>,
}

impl HostOp for Rotate {
    fn name(&self) -> &'static str {
        "the rotation of a beam"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        match self.rotations.iter().flat_map(|rotation| rotation.euler()).all(f64::is_finite) {
            true => Ok(inputs[0]),
            false => Err("needs finite angles".into()),
        }
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let (degrees, width) = (self.degrees, self.degrees.width());
        let blocks =
            inputs[0].values.par_chunks(BLOCK * width).zip(out.par_chunks_mut(BLOCK * width));
        blocks.enumerate().for_each(|(block, (from, to))| {
            let rows = block * BLOCK..block * BLOCK + from.len() / width;
            let rotations = rows.map(|row| self.rotations[row % self.rotations.len()]);
            let mut turner = Turner::new(degrees.lmax, rotations);
            for l in 0..=degrees.lmax {
                turner.set_degree(l);
                let turned = turner.turn(|m, re, im| {
                    for (row, from) in from[degrees.column(l, m)..].chunks(width).enumerate() {
                        (re[row], im[row]) = (from[0], from[1]);
                    }
                });
                for (m, (re, im)) in turned.enumerate() {
                    for (row, to) in to[degrees.column(l, m)..].chunks_mut(width).enumerate() {
                        (to[0], to[1]) = (re[row], im[row]);
                    }
                }
            }
        });
    }

    /// A rotation is orthogonal once each coefficient counts for its negative order too.
    fn backward(
        &self,
        _: usize,
        _: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        let weights = self.degrees.weights(&cotangent.device());
        let rotations = self.rotations.iter().map(|rotation| rotation.inverse()).collect();
        Ok(Self { degrees: self.degrees, rotations }.apply(&[cotangent / weights.clone()])?
            * weights)
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }
}
