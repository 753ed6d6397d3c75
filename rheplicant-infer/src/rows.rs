//! Tensor code for functions of one row of a batch: a chain, or a member of an ensemble.

use burn::tensor::{Bool, Tensor};
use rheplicant::{Array, Batch, Key, math};

use crate::Site;

/// The steps that a row's key can count before it would run out of values.
pub(crate) const MAX_KEY_STEPS: usize = 1 << 31;

/// A key for each of `count` rows. The first word tells rows apart and the second counts steps, so
/// no two steps of any rows share a key.
pub(crate) fn keys(key: Key, count: usize) -> Batch {
    let [high, low] = key.words();
    let word = |row, column| [high.wrapping_add(row as u32), low >> 1][column];
    Array::from_fn([count, 2], |row, column| f64::from(word(row, column))).into()
}

pub(crate) fn next_key(key: &Tensor<2>) -> Tensor<2> {
    key.clone() + Array::row([0.0, 1.0]).to_tensor(&key.device())
}

/// The part of each site in `row`, in that site's shape.
pub(crate) fn split(row: &Tensor<2>, sites: &[Site]) -> Vec<Tensor<2>> {
    let part =
        |site: &Site| row.clone().narrow(1, site.range.start, site.range.len()).reshape(site.shape);
    sites.iter().map(part).collect()
}

/// All values of `parts` in one row.
pub(crate) fn join(parts: impl IntoIterator<Item = Tensor<2>>) -> Tensor<2> {
    let row = |part: Tensor<2>| {
        let [rows, columns] = part.dims();
        part.reshape([1, rows * columns])
    };
    Tensor::cat(parts.into_iter().map(row).collect(), 1)
}

pub(crate) fn columns(x: &Tensor<2>, indices: &[usize]) -> Tensor<2> {
    x.clone().select(1, math::indices(indices, &x.device()))
}

/// `yes` if the one flag in `test` is set, and otherwise `no`.
pub(crate) fn choose(test: &Tensor<2, Bool>, yes: &Tensor<2>, no: &Tensor<2>) -> Tensor<2> {
    no.clone().mask_where(test.clone().expand(no.dims()), yes.clone())
}

/// False for NaN too.
pub(crate) fn is_finite(x: &Tensor<2>) -> Tensor<2, Bool> {
    x.clone().abs().lower_elem(f64::INFINITY)
}
