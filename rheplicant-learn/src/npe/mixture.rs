//! A mixture of Gaussians with full covariances, read from a row of a network's output.
//!
//! With `d` the distance from a component's mean, `z[j] = (d[j] + sum(a[j, i] d[i], i < j)) / scale[j]`
//! is standard normal. That is a Cholesky factor of the precision, so a density needs no solve.

use std::f64::consts::TAU;

use burn::tensor::{IndexingUpdateOp, Tensor};
use rheplicant::{Array, Key, Stream, math};

const MIN_SCALE: f64 = 1e-3;

#[derive(Clone, Copy)]
pub(super) struct Mixture {
    pub components: usize,
    pub dim: usize,
}

impl Mixture {
    /// The number of logits, means, scales and couplings `a`. Each lists component after component.
    fn widths(self) -> [usize; 4] {
        [1, self.dim, self.dim, self.dim * (self.dim - 1) / 2].map(|each| self.components * each)
    }

    /// The length of a row.
    pub fn len(self) -> usize {
        self.widths().iter().sum()
    }

    /// A new network's `weights`, with a last bias that draws the means apart. Components that start
    /// alike would stay alike.
    pub fn apart(self, mut weights: Vec<Array>, key: Key) -> Vec<Array> {
        let (means, mut stream) = (self.components..self.components * (1 + self.dim), key.stream());
        let bias = |_, i| if means.contains(&i) { 0.5 * stream.normal() } else { 0.0 };
        weights.pop();
        weights.push(Array::from_fn([1, self.len()], bias));
        weights
    }

    /// The log density of each row of `points`, under the same row of `output`.
    pub fn log_density(self, output: Tensor<2>, points: Tensor<2>) -> Tensor<2> {
        let (Self { components, dim }, [_, means, scales, couplings]) = (self, self.widths());
        let rows = points.dims()[0];
        let part = |start, len| output.clone().narrow(1, start, len);
        let take = |x: Tensor<2>, columns: &[usize]| {
            x.clone().select(1, math::indices(columns, &x.device()))
        };
        let columns: Vec<_> = (0..means).map(|column| column % dim).collect();
        let mut gap = take(points, &columns) - part(components, means);
        if couplings > 0 {
            let pairs = (0..means).flat_map(|j| (j - j % dim..j).map(move |i| (i, j)));
            let (from, to): (Vec<_>, Vec<_>) = pairs.unzip();
            let terms = part(self.len() - couplings, couplings) * take(gap.clone(), &from);
            let to = math::indices(&to, &gap.device());
            gap = gap.select_assign(1, to, terms, IndexingUpdateOp::Add);
        }
        let scale = math::softplus(part(components + means, scales)) + MIN_SCALE;
        let each = (gap / scale.clone()).square() * -0.5 - scale.log();
        let each = each.reshape([rows * components, dim]).sum_dim(1).reshape([rows, components]);
        let logits = part(0, components);
        log_sum_exp(each + logits.clone()) - log_sum_exp(logits) - 0.5 * dim as f64 * TAU.ln()
    }

    /// `count` draws, one in each row.
    pub fn draws(self, output: &[f64], count: usize, stream: &mut Stream) -> Array {
        let (Self { components, dim }, [_, width, _, couplings]) = (self, self.widths());
        let (logits, rest) = output.split_at(components);
        let (means, rest) = rest.split_at(width);
        let (raw, all_couplings) = rest.split_at(width);
        let softplus = |x: f64| x.max(0.0) + (-x.abs()).exp().ln_1p();
        let scales: Vec<_> = raw.iter().map(|&x| softplus(x) + MIN_SCALE).collect();
        let top = logits.iter().copied().fold(f64::MIN, f64::max);
        let mut total = 0.0;
        let running = |logit: &f64| {
            total += (logit - top).exp();
            total
        };
        let edges: Vec<_> = logits.iter().map(running).collect();
        let (mut k, mut gap) = (0, vec![0.0; dim]);
        Array::from_fn([count, dim], |_, j| {
            if j == 0 {
                let pick = stream.uniform() * total;
                k = edges.partition_point(|&edge| edge <= pick).min(components - 1);
            }
            let a = &all_couplings[k * couplings / components + (j * j - j) / 2..][..j];
            let pull: f64 = a.iter().zip(&gap).map(|(a, gap)| a * gap).sum();
            gap[j] = scales[k * dim + j] * stream.normal() - pull;
            means[k * dim + j] + gap[j]
        })
    }
}

/// Along each row, about its largest entry so that nothing overflows.
fn log_sum_exp(x: Tensor<2>) -> Tensor<2> {
    let fixed = math::stop_gradient(x.clone());
    let column = |k| fixed.clone().narrow(1, k, 1);
    let larger = |a: Tensor<2>, b: Tensor<2>| a.clone().mask_where(a.lower(b.clone()), b);
    let top = (1..x.dims()[1]).map(column).fold(column(0), larger);
    (x - top.clone()).exp().sum_dim(1).log() + top
}
