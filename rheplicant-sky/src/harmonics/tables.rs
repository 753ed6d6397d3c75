//! The same transform as matrix products with tables, which a GPU can run.
//!
//! The maps are the columns throughout, so that a ring or an order is a run of whole rows.

use std::collections::HashMap;

use burn::tensor::Tensor;
use rheplicant::{Array, math};
use rheplicant_compile::Error;

use super::legendre::SCALE;
use super::transform::Plan;

/// The most values in the tables: 1 GiB, which is enough for nside 128.
const MAX_VALUES: usize = 1 << 27;

pub(super) struct Tables {
    /// For each ring, from its pixels to the real and imaginary part of each order.
    fourier: Vec<Array>,
    /// For each order, from the rings to its degrees.
    legendre: Vec<Array>,
}

impl Tables {
    pub fn of(plan: &Plan) -> Result<&Self, Error> {
        let (nside, degrees) = (plan.healpix.nside(), plan.degrees);
        let len = 4 * nside * (nside + 3) * (degrees.lmax + 1) + 2 * nside * degrees.width();
        if len > MAX_VALUES {
            return Err(Error::Gpu(format!(
                "the harmonic tables for nside {nside} and lmax {} are over the limit of {MAX_VALUES} \
                 values, so lower either",
                degrees.lmax
            )));
        }
        Ok(plan.tables.get_or_init(|| Self::new(plan)))
    }

    fn new(plan: &Plan) -> Self {
        let (orders, rings) = (plan.degrees.lmax + 1, 4 * plan.healpix.nside() - 1);
        let mut known = HashMap::new();
        let fourier = plan.healpix.rings().map(|ring| {
            let wave = |row: usize, pixel: usize| {
                let angle = (row / 2) as f64 * ring.longitude(pixel);
                if row.is_multiple_of(2) { angle.cos() } else { -angle.sin() }
            };
            let table = known.entry((ring.len, ring.shifted));
            table.or_insert_with(|| Array::from_fn([2 * orders, ring.len], wave)).clone()
        });
        let legendre = (0..orders).map(|m| {
            let mut northern = vec![vec![0.0; orders - m]; rings / 2 + 1];
            for band in plan.legendre.bands(m) {
                let mut table = Vec::new();
                plan.legendre.tabulate(m, band.clone(), &mut table);
                for (at, value) in table.iter().enumerate() {
                    northern[band.start + at % band.len()][at / band.len()] = value / SCALE;
                }
            }
            Array::from_fn([orders - m, rings], |row, ring| match northern.get(ring) {
                Some(functions) => functions[row],
                None => northern[rings - 1 - ring][row] * [1.0, -1.0][row % 2],
            })
        });
        Self { fourier: fourier.collect(), legendre: legendre.collect() }
    }

    pub fn to_harmonics(&self, maps: Tensor<2>) -> Tensor<2> {
        let terms = regroup(blockwise(&self.fourier, maps.transpose(), false), self.fourier.len());
        unpair(blockwise(&self.legendre, terms, false)).transpose()
    }

    pub fn to_maps(&self, alm: Tensor<2>) -> Tensor<2> {
        let terms = unpair(blockwise(&self.legendre, pair(alm.transpose()), true));
        blockwise(&self.fourier, unpair(regroup(terms, self.legendre.len())), true).transpose()
    }
}

/// The product with the block-diagonal matrix of `tables`, or with its transpose.
fn blockwise(tables: &[Array], x: Tensor<2>, transposed: bool) -> Tensor<2> {
    let mut end = 0;
    let parts = tables.iter().map(|table| {
        let table = table.to_tensor(&x.device());
        let table = if transposed { table.transpose() } else { table };
        let len = table.dims()[1];
        end += len;
        table.matmul(x.clone().narrow(0, end - len, len))
    });
    Tensor::cat(parts.collect(), 0)
}

/// Puts each row of imaginary parts beside its row of real parts.
fn pair(x: Tensor<2>) -> Tensor<2> {
    let [rows, columns] = x.dims();
    x.reshape([rows / 2, 2 * columns])
}

fn unpair(x: Tensor<2>) -> Tensor<2> {
    let [rows, columns] = x.dims();
    x.reshape([2 * rows, columns / 2])
}

/// Pairs rows that lie in `groups` equal runs, and takes the first of each run, then the second, and so on.
fn regroup(x: Tensor<2>, groups: usize) -> Tensor<2> {
    let x = pair(x);
    let (rows, device) = (x.dims()[0], x.device());
    let order: Vec<_> =
        (0..rows).map(|row| row % groups * (rows / groups) + row / groups).collect();
    x.select(0, math::indices(&order, &device))
}
