//! An origin's coordinates in tensor code, for engines whose steps are compiled whole.

use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Execution};
use rheplicant_compile::Port;

use crate::nuts::Origin;
use crate::rows::columns;
use crate::{Factor, Function, Result};

/// The map `x = centre + R^-1 z` from white coordinates to standard ones, applied to each row.
#[derive(Clone)]
pub(crate) struct Whitening {
    locate: Function,
    pullback: Function,
}

impl Whitening {
    /// For `rows` points at a time.
    pub fn new(origin: &Origin, rows: usize, execution: &Execution) -> Result<Self> {
        let centre = Array::row(origin.centre.clone());
        let inverse = origin.factor.as_ref().map(Inverse::new);
        let ports = vec![Port::hot([rows, origin.centre.len()])];
        let locate = Function::new(ports, execution, move |z, device| {
            let offset = inverse.as_ref().map_or(z[0].clone(), |inverse| inverse.apply(&z[0]));
            Ok(vec![offset + centre.to_tensor(device)])
        })?;
        Ok(Self { pullback: locate.pullback(&[0])?, locate })
    }

    pub fn locate(&self, z: &Tensor<2>, device: &Device) -> rheplicant::Result<Tensor<2>> {
        Ok(self.locate.call(std::slice::from_ref(z), device)?.swap_remove(0))
    }

    /// A gradient by standard coordinates as one by white coordinates.
    pub fn pull(&self, gradient: &Tensor<2>, device: &Device) -> rheplicant::Result<Tensor<2>> {
        Ok(self.pullback.call(&[gradient.zeros_like(), gradient.clone()], device)?.swap_remove(0))
    }
}

/// `R^-1`, which has the same arrow shape as `R`.
struct Inverse {
    /// For each `k`: where each unknown finds local unknown `k` of its group, and the weight of that.
    local: Vec<(Vec<usize>, Array)>,
    /// The global unknowns, and their columns of `R^-1` as rows.
    global: Option<(Vec<usize>, Array)>,
}

impl Inverse {
    fn new(factor: &Factor) -> Self {
        let (layout, dim) = (&*factor.layout, factor.dim());
        let mut group = vec![0; dim];
        layout.local.iter().enumerate().for_each(|(i, &at)| group[at] = i % layout.groups);
        let mut inverse = factor.inverse_columns();
        let local = layout.local.chunks(layout.groups).zip(&mut inverse);
        let local = local
            .map(|(own, weights)| (group.iter().map(|&g| own[g]).collect(), Array::row(weights)))
            .collect();
        let rest: Vec<_> = inverse.collect();
        let rows = || Array::from_fn([rest.len(), dim], |row, column| rest[row][column]);
        Self { local, global: (!rest.is_empty()).then(|| (layout.global.clone(), rows())) }
    }

    fn apply(&self, z: &Tensor<2>) -> Tensor<2> {
        let device = z.device();
        let local = self.local.iter().map(|(at, each)| columns(z, at) * each.to_tensor(&device));
        let global =
            self.global.iter().map(|(at, rows)| columns(z, at).matmul(rows.to_tensor(&device)));
        local.chain(global).reduce(|sum, term| sum + term).expect("a factor has an unknown")
    }
}
