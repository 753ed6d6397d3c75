//! Functions that Burn lacks, or whose derivative it gets wrong, in plain tensor code.

use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};

use crate::trace;

/// `x / divisor`. Burn rounds the gradient of its own division by a number through float32.
pub fn divide<const D: usize>(x: Tensor<D>, divisor: f64) -> Tensor<D> {
    x * divisor.recip()
}

/// `x`, with `value` where `mask` is true. Burn's `mask_fill` has a wrong gradient when the mask
/// is larger than the tensor.
pub fn fill<const D: usize>(x: Tensor<D>, mask: Tensor<D, Bool>, value: f64) -> Tensor<D> {
    let (own, other) = (x.dims(), mask.dims());
    let shape: [usize; D] = std::array::from_fn(|axis| own[axis].max(other[axis]));
    x.expand(shape).mask_fill(mask.expand(shape), value)
}

/// `x` limited to `low..=high`. NaN stays NaN, and the gradient is zero where `x` is outside.
pub fn clamp<const D: usize>(x: Tensor<D>, low: f64, high: f64) -> Tensor<D> {
    let (below, above) = (x.clone().lower_elem(low), x.clone().greater_elem(high));
    x.mask_fill(below, low).mask_fill(above, high)
}

/// `exp(x) - 1`, accurate near zero.
pub fn expm1<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    (x.clone() * 0.5).tanh() * (x.exp() + 1.0)
}

/// `ln(1 + exp(x))`, without overflow.
pub fn softplus<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    // One mask picks the side for both terms, which keeps every derivative right at zero.
    let negative = x.clone().lower_elem(0.0);
    let tail = (-x.clone()).mask_where(negative.clone(), x.clone()).exp().log1p();
    x.mask_fill(negative, 0.0) + tail
}

/// `1 / (1 + exp(-x))`, with a finite gradient everywhere.
pub fn sigmoid<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    (-softplus(-x)).exp()
}

/// The Gaussian error linear unit. The higher derivatives of Burn's own are off by 1e-3.
pub fn gelu<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    ((x.clone() * std::f64::consts::FRAC_1_SQRT_2).erf() + 1.0) * x * 0.5
}

/// `x` with a gradient of zero. Burn's `detach` leaves no mark in a trace, so it has no effect there.
pub fn stop_gradient<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    trace::hold(&x).unwrap_or_else(|| x.detach().set_require_grad(false))
}

/// These `rows` of `x`. When compiled, the work that only its other rows need is left out.
pub fn only_rows(x: Tensor<2>, rows: &[usize]) -> Tensor<2> {
    trace::rows(&x, rows).unwrap_or_else(|| x.clone().select(0, indices(rows, &x.device())))
}

/// Fixed positions, as Burn's `select` takes them.
pub fn indices(positions: &[usize], device: &Device) -> Tensor<1, Int> {
    let data = TensorData::new(positions.iter().map(|&i| i as i64).collect(), [positions.len()]);
    Tensor::from_data(data, (device, DType::I64))
}
