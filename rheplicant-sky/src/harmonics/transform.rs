//! The transform between maps and harmonics on the CPU, a block of maps at a time.

use std::sync::{Mutex, OnceLock, PoisonError};

use burn::tensor::Tensor;
use rayon::prelude::*;
use rheplicant::Shape;
use rheplicant_compile::{Error, HostOp, Operand};
use rustfft::FftPlanner;

use super::legendre::Legendre;
use super::rings::{Lines, RingPair};
use super::tables::Tables;
use super::{Degrees, Sphere, within_limit};
use crate::Healpix;

/// The most maps in a block. They share the Legendre recursion, and fill the vector lanes.
const BLOCK: usize = 16;
/// Blocks shrink to keep the terms between the two stages under this many values: 256 MiB.
const MAX_TERMS: usize = 1 << 25;
/// With fewer terms than this, waking the threads takes longer than the work.
const THREADED: usize = 1 << 16;
/// Added to the stride between rows that are read together, so that they fall in different sets of
/// the cache.
const PADDING: usize = 8;

pub(super) struct Plan {
    pub healpix: Healpix,
    pub degrees: Degrees,
    pub legendre: Legendre,
    /// From the poles to the equator, with the pixels of the northern ring.
    pairs: Vec<(RingPair, std::ops::Range<usize>)>,
    /// Memory for the terms, kept from call to call.
    spare: Mutex<Vec<Vec<f64>>>,
    pub tables: OnceLock<Tables>,
}

impl Plan {
    pub fn new(healpix: Healpix, degrees: Degrees) -> Self {
        let northern: Vec<_> = healpix.rings().take(2 * healpix.nside()).collect();
        let legendre = Legendre::new(northern.clone(), degrees.lmax);
        let (mut planner, mut end) = (FftPlanner::new(), 0);
        let pairs = northern.into_iter().zip(&legendre.reach).map(|(ring, &reach)| {
            end += ring.len;
            (RingPair::new(ring, reach, &mut planner), end - ring.len..end)
        });
        let pairs = pairs.collect();
        Self { healpix, degrees, legendre, pairs, spare: Mutex::default(), tables: OnceLock::new() }
    }

    /// The terms of one map: even and odd, real and imaginary, for each pair of rings and order.
    fn terms(&self) -> usize {
        4 * self.pairs.len() * (self.degrees.lmax + 1)
    }

    /// The fewest jobs that a thread takes.
    fn share(&self, maps: usize) -> usize {
        if maps * self.terms() < THREADED { usize::MAX } else { 1 }
    }

    fn to_harmonics(&self, maps: &[f64], out: &mut [f64], weight: f64, terms: &mut [f64]) {
        let (pixels, lmax) = (self.healpix.pixels(), self.degrees.lmax);
        let count = maps.len() / pixels;
        let stride = 4 * count * (lmax + 1) + PADDING;
        let jobs = terms.par_chunks_mut(stride).zip(&self.pairs).with_min_len(self.share(count));
        jobs.for_each_init(Lines::default, |work, (terms, (pair, north))| {
            let south = pixels - north.end..pixels - north.start;
            let rings = maps
                .chunks_exact(pixels)
                .map(|map| (&map[north.clone()], (south != *north).then(|| &map[south.clone()])));
            pair.analyse(rings, terms, work);
        });

        let orders = columns(out, self.degrees.width(), (0..=lmax).map(|m| 2 * (lmax + 1 - m)));
        let jobs = orders.into_par_iter().enumerate().with_min_len(self.share(count));
        jobs.for_each_init(<[Vec<f64>; 2]>::default, |[sums, table], (m, outs)| {
            sums.clear();
            sums.resize(2 * count * (lmax + 1 - m), 0.0);
            self.legendre.analyse(m, &terms[4 * count * m..], stride, sums, table);
            let weight = if m == 0 { [1.0, 0.0] } else { [weight; 2] };
            for (map, out) in outs.into_iter().enumerate() {
                let sums = sums.as_chunks::<2>().0[map..].iter().step_by(count);
                for (out, sum) in out.as_chunks_mut::<2>().0.iter_mut().zip(sums) {
                    *out = [sum[0] * weight[0], sum[1] * weight[1]];
                }
            }
        });
    }

    fn to_maps(&self, alm: &[f64], out: &mut [f64], weight: f64, terms: &mut [f64]) {
        let (width, lmax) = (self.degrees.width(), self.degrees.lmax);
        let count = alm.len() / width;
        let stride = 4 * count * self.pairs.len() + PADDING;
        let jobs = terms.par_chunks_mut(stride).take(lmax + 1).enumerate();
        let jobs = jobs.with_min_len(self.share(count));
        jobs.for_each_init(<[Vec<f64>; 2]>::default, |[gathered, table], (m, terms)| {
            gathered.resize(2 * count * (lmax + 1 - m), 0.0);
            let weight = if m == 0 { [1.0, 0.0] } else { [weight; 2] };
            for (map, alm) in alm.chunks_exact(width).enumerate() {
                let gathered = gathered.as_chunks_mut::<2>().0[map..].iter_mut().step_by(count);
                for (to, from) in gathered.zip(alm[self.degrees.column(m, m)..].as_chunks::<2>().0)
                {
                    *to = [from[0] * weight[0], from[1] * weight[1]];
                }
            }
            self.legendre.synthesise(m, gathered, terms, table);
        });

        let mut north =
            columns(out, self.healpix.pixels(), self.healpix.rings().map(|ring| ring.len));
        let mut south: Vec<_> = north.drain(self.pairs.len()..).rev().map(Some).collect();
        south.push(None);
        let jobs = north.into_par_iter().zip(south).enumerate().with_min_len(self.share(count));
        jobs.for_each_init(Lines::default, |work, (index, (mut north, mut south))| {
            let rings = (&mut north[..], south.as_deref_mut());
            self.pairs[index].0.synthesise(&terms[4 * count * index..], stride, rings, work);
        });
    }
}

/// Cuts each row of `values` into pieces of these lengths, and groups the pieces by position.
fn columns(
    values: &mut [f64],
    width: usize,
    lens: impl Iterator<Item = usize>,
) -> Vec<Vec<&mut [f64]>> {
    let mut rows: Vec<_> = values.chunks_exact_mut(width).collect();
    lens.map(|len| rows.iter_mut().filter_map(|row| row.split_off_mut(..len)).collect()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    ToHarmonics,
    ToMaps,
}

/// The sums over pixels, with `weight` on those of `m > 0`, or the transpose of that.
#[derive(Debug, PartialEq)]
pub(super) struct Transform {
    pub sphere: Sphere,
    pub direction: Direction,
    pub weight: f64,
}

impl Transform {
    /// The length of a row of the input, and of the result.
    fn widths(&self) -> [usize; 2] {
        let (pixels, harmonics) = (self.sphere.healpix().pixels(), self.sphere.degrees().width());
        if self.direction == Direction::ToMaps { [harmonics, pixels] } else { [pixels, harmonics] }
    }
}

impl HostOp for Transform {
    fn name(&self) -> &'static str {
        "the harmonic transform"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        let ([from, to], [rows, width]) = (self.widths(), inputs[0]);
        if width != from {
            return Err(format!("on {:?} takes rows of {from} values", self.sphere));
        }
        within_limit([rows, to])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let (plan, [from, to]) = (&*self.sphere.0, self.widths());
        let block = (MAX_TERMS / plan.terms()).clamp(1, BLOCK).min(inputs[0].shape[0]);
        let spare = || plan.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let len = block * plan.terms() + PADDING * (plan.pairs.len() + plan.degrees.lmax + 1);
        let kept = spare().pop().filter(|terms| terms.len() >= len + PADDING);
        let mut memory = kept.unwrap_or_else(|| vec![0.0; len + PADDING]);
        let aligned = memory.as_ptr().align_offset(PADDING * size_of::<f64>()).min(PADDING);
        let terms = &mut memory[aligned..];
        for (x, out) in inputs[0].values.chunks(block * from).zip(out.chunks_mut(block * to)) {
            match self.direction {
                Direction::ToHarmonics => plan.to_harmonics(x, out, self.weight, terms),
                Direction::ToMaps => plan.to_maps(x, out, self.weight, terms),
            }
        }
        spare().push(memory);
    }

    fn backward(
        &self,
        _: usize,
        _: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, Error> {
        let direction = match self.direction {
            Direction::ToHarmonics => Direction::ToMaps,
            Direction::ToMaps => Direction::ToHarmonics,
        };
        Self { sphere: self.sphere.clone(), direction, weight: self.weight }.apply(&[cotangent])
    }

    fn is_linear(&self, _: &[bool]) -> bool {
        true
    }

    fn tensor_code(&self, inputs: &[Tensor<2>]) -> Option<Result<Tensor<2>, Error>> {
        let (x, plan) = (inputs[0].clone(), &*self.sphere.0);
        let weights = (plan.degrees.weights(&x.device()) - 1.0) * (self.weight - 1.0) + 1.0;
        Some(Tables::of(plan).map(|tables| match self.direction {
            Direction::ToHarmonics => tables.to_harmonics(x) * weights,
            Direction::ToMaps => tables.to_maps(x * weights),
        }))
    }
}
