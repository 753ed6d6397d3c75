//! The QR factor of a tall Jacobian, in tensor code. Its columns are then made and used up where
//! the model runs, and only `R` reaches the host.
//!
//! The method is modified Gram-Schmidt, whose `R` is as accurate as Householder's (Bjorck & Paige
//! 1992).

use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use rheplicant::Field;
use rheplicant::slices::largest;

use super::factor::{Factor, Layout};
use crate::{Function, Result, Site};

/// The most columns. The program grows as their cube.
pub(super) const MAX_WIDTH: usize = 12;

/// A function of the slow inputs of `derivative`. It returns the squared norms of the product with
/// `probe`, and of what the merged columns leave of that; then the upper triangle, row by row.
///
/// The groups lie along `axis`, and `sites` are the latents that `derivative` is taken by.
pub(super) fn compile(
    derivative: &Function,
    sites: &[Site],
    layout: &Layout,
    axis: usize,
    probe: Vec<f64>,
) -> Result<Function> {
    let ports = derivative.ports()[..derivative.ports().len() - sites.len()].to_vec();
    let (execution, derivative) = (derivative.execution(), derivative.clone());
    let (sites, layout) = (sites.to_vec(), layout.clone());
    let body = move |point: &[Tensor<2>], device: &Device| {
        let product = |tangent: &[f64]| {
            let parts = sites.iter().map(|site| site.array(tangent).to_tensor(device));
            let inputs: Vec<_> = point.iter().cloned().chain(parts).collect();
            derivative.call(&inputs, device).map(|mut outputs| Field::from(outputs.swap_remove(0)))
        };
        let mut columns = layout
            .tangents(probe.len())
            .map(|tangent| product(&tangent))
            .collect::<Result<Vec<_>, _>>()?;
        let whole = product(&probe)?;
        let rest = columns.iter().zip(layout.local.chunks(layout.groups)).fold(
            whole.clone(),
            |rest, (column, own)| {
                let weights =
                    Field::per_channel(own.iter().map(|&at| probe[at]).collect::<Vec<_>>());
                rest - column * if axis == 0 { weights.transpose() } else { weights }
            },
        );
        let mut outputs = vec![whole.square().sum(), rest.square().sum()];
        for k in 0..columns.len() {
            let pivot = columns[k].clone();
            let inner = |column: &Field| match &pivot * column {
                products if k < layout.depth() => products.tensor().sum_dim(1 - axis).into(),
                products => products.sum(),
            };
            let square = inner(&pivot);
            // An empty column gives a row of zeros.
            let divisor = Field::scalar(1.0).replace(&square, &square);
            outputs.push(square.sqrt());
            for column in &mut columns[k + 1..] {
                let overlap = inner(column);
                *column = &*column - &pivot * (&overlap / &divisor);
                outputs.push(overlap / divisor.sqrt());
            }
        }
        Ok(outputs.iter().map(Field::tensor).collect())
    };
    Ok(Function::new(ports, &execution, body)?)
}

/// What the outputs of that function say.
pub(super) enum Outcome {
    Factor(Factor),
    /// Some unknown reaches beyond its own group.
    NotLocal,
    NotFinite,
}

pub(super) fn read(outputs: &[rheplicant::Array], layout: Layout, tolerance: f64) -> Outcome {
    if !outputs.iter().all(|output| largest(output.values()).is_finite()) {
        return Outcome::NotFinite;
    }
    if outputs[1].at(0, 0).sqrt() > tolerance * outputs[0].at(0, 0).sqrt() {
        return Outcome::NotLocal;
    }
    Outcome::Factor(Factor::from_triangle(
        Arc::new(layout),
        outputs[2..].iter().map(rheplicant::Array::values),
    ))
}
