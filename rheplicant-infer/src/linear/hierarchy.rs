//! The factor of a linear block as its hyperparameters move, and the gradient of its determinant.
//!
//! `G` and `J` are those of [`Coloured`].

use faer::{Mat, MatRef};
use rheplicant::slices::add_scaled;
use rheplicant::{Array, Field};
use rheplicant_compile::{Linearity, Port};

use super::{Coloured, Factor};
use crate::likelihood::Scale;
use crate::model::{Fields, Space, before};
use crate::rows::join;
use crate::target::value_and_gradient;
use crate::{Function, Model, Result, Runner, Target};

/// The most unknowns whose dense factor is made anew at every step.
const MAX_REMADE: usize = 1024;

/// A linear block whose `G` is fixed, so that the other latents move only its priors and the level
/// of the noise. That is a Gaussian process with latent hyperparameters.
pub(crate) struct Hierarchy {
    g: Mat<f64>,
    /// The size of each member's square on the diagonal of `J`.
    sizes: Vec<usize>,
    /// From a point to those squares, column by column, over the noise level.
    roots: Function,
    /// From a point and weights to the weighted sum of `roots`, and its gradient by the others.
    weighted: Function,
}

impl Hierarchy {
    pub fn new(model: &Model, block: &[usize], others: &[usize]) -> Result<Option<Self>> {
        let sizes: Vec<_> = model.packed(block).iter().map(|site| site.range.len()).collect();
        let Some(mut coloured) = Coloured::new(model, block, false)? else { return Ok(None) };
        // Away from the start, where a coefficient that ties two members may well be zero.
        let point: Vec<_> = model.start().iter().map(|u| u + 0.1).collect();
        let space = &model.joint.space;
        let values = space.fields(&model.physical_flat(&point)?);
        let level = noise_level(model, &values)?;
        let is_fixed =
            coloured.physical.derivative().linearity(0, others) == Some(Linearity::Constant);
        if sizes.iter().sum::<usize>() > MAX_REMADE || !is_fixed || level.shape() != [1, 1] {
            return Ok(None);
        }
        let roots = block.iter().map(|&index| space.root(index, &values));
        let Some(roots) = roots.collect::<rheplicant::Result<Option<Vec<_>>>>()? else {
            return Ok(None);
        };
        let mut rest = coloured.colouring(&point)?;
        let (whole, mut at) = (rest.clone(), 0);
        for (root, &n) in roots.iter().zip(&sizes) {
            let mut square = rest.submatrix_mut(at, at, n, n);
            square -= MatRef::from_column_major_slice(root.to_array()?.values(), n, n);
            at += n;
        }
        // The squares are not all of `J` if one member sets the prior of another.
        let is_whole = (0..at).all(|i| rest.row(i).norm_max() <= 1e-7 * whole.row(i).norm_max());
        let precision = model.precision(&model.physical_flat(&point)?)?;
        let level = level.to_array()?.at(0, 0);
        match coloured.by_physical(&point, &precision.map(|precision| precision * level))? {
            Some(g) if is_whole => {
                let (roots, weighted) = Self::compile(model, block, others)?;
                Ok(Some(Self { g, sizes, roots, weighted }))
            }
            _ => Ok(None),
        }
    }

    fn compile(model: &Model, block: &[usize], others: &[usize]) -> Result<(Function, Function)> {
        let (own, this) = (block.to_vec(), model.clone());
        let roots = model.joint.function(Vec::new(), move |joint, standard, device| {
            let values = joint.space.physical(standard)?;
            let roots =
                own.iter().filter_map(|&index| joint.space.root(index, &values).transpose());
            let roots = roots.map(|root| root.map(|root| root.to_device(device).tensor()));
            let roots = Field::from(join(roots.collect::<rheplicant::Result<Vec<_>>>()?));
            Ok(vec![roots / noise_level(&this, &values)?])
        })?;
        let (inner, weights) = (roots.clone(), vec![Port::hot(roots.outputs()[0])]);
        let weighted = model.joint.function(weights, move |_, inputs, device| {
            let (point, weights) = inputs.split_at(inputs.len() - 1);
            Ok(vec![
                Field::from(inner.call(point, device)?.swap_remove(0) * weights[0].clone()).sum(),
            ])
        })?;
        Ok((roots, weighted.gradient(others)?))
    }

    /// Roughly the arithmetic of one step.
    pub fn cost(&self) -> usize {
        self.g.nrows().pow(3)
    }

    pub fn worker(&self) -> HierarchyWorker<'_> {
        HierarchyWorker {
            shared: self,
            roots: self.roots.runner(),
            weighted: self.weighted.runner(),
            squares: vec![0.0; self.roots.outputs()[0][1]],
            rows: Mat::zeros(self.g.nrows(), self.g.ncols()),
        }
    }
}

fn noise_level(model: &Model, values: &Fields) -> rheplicant::Result<Field> {
    match &model.joint.likelihood.scale {
        Scale::Formula(sigma) => sigma.eval(values, Some(model.state().grid())),
        _ => Ok(Field::scalar(1.0)),
    }
}

impl Space {
    /// The matrix `M` of a Gaussian prior, by which flat rows `z` give `mean + z M`.
    fn root(&self, index: usize, values: &Fields) -> rheplicant::Result<Option<Field>> {
        let (earlier, site) = (before(values, index), &self.sites[index]);
        if let Some(whole) = &self.wholes[index] {
            let root = whole.given(&earlier, self.state.grid())?.root()?;
            return Ok(root.filter(|root| root.shape() == [site.range.len(); 2]));
        }
        let [_, sd] = self.args(index) else { return Ok(None) };
        let sd = sd.eval(&earlier, Some(self.state.grid()))?;
        let fits = (0..2).all(|axis| [1, site.shape[axis]].contains(&sd.shape()[axis]));
        let identity = Array::from_fn([site.range.len(); 2], |i, j| f64::from(i == j));
        Ok(fits
            .then(|| Field::from(join([sd.expand(site.shape).tensor()])) * Field::from(identity)))
    }
}

/// One thread's view of a [`Hierarchy`].
pub(crate) struct HierarchyWorker<'a> {
    shared: &'a Hierarchy,
    roots: Runner,
    weighted: Runner,
    squares: Vec<f64>,
    /// `G J` at the latest point.
    rows: Mat<f64>,
}

impl HierarchyWorker<'_> {
    /// For each member: where its unknowns begin, how many they are, and where its square begins.
    fn places(&self) -> Vec<(usize, usize, usize)> {
        let (mut at, mut start) = (0, 0);
        let place = |&n: &usize| {
            (at, start) = (at + n, start + n * n);
            (at - n, n, start - n * n)
        };
        self.shared.sizes.iter().map(place).collect()
    }

    /// The block's factor at `point`, with its prior.
    pub fn factor(&mut self, point: &[f64]) -> Result<Option<Factor>> {
        self.roots.run(&[point], &mut [&mut self.squares])?;
        for (at, n, start) in self.places() {
            let root = MatRef::from_column_major_slice(&self.squares[start..][..n * n], n, n);
            self.rows.subcols_mut(at, n).copy_from(self.shared.g.subcols(at, n) * root);
        }
        Ok(self.rows.is_all_finite().then(|| Factor::dense(self.rows.as_ref(), 1.0)))
    }

    /// Takes the gradient of `ln det R` from `gradient`, for the latest `factor` and its `point`.
    /// By `J` that gradient is `G^T G J (R^T R)^-1`.
    pub fn less_log_det(
        &mut self,
        factor: &Factor,
        point: &[f64],
        gradient: &mut [f64],
    ) -> Result<()> {
        let (r, mut solved) = (factor.to_matrix(), self.rows.transpose().to_owned());
        r.transpose().solve_lower_triangular_in_place(solved.as_mut());
        r.solve_upper_triangular_in_place(solved.as_mut());
        for (at, n, start) in self.places() {
            let weights =
                self.shared.g.subcols(at, n).transpose() * solved.subrows(at, n).transpose();
            faer::MatMut::from_column_major_slice_mut(&mut self.squares[start..][..n * n], n, n)
                .copy_from(weights);
        }
        let mut term = vec![0.0; gradient.len()];
        value_and_gradient(&mut self.weighted, &[point, &self.squares], &mut term)?;
        add_scaled(gradient, -1.0, &term);
        Ok(())
    }
}
