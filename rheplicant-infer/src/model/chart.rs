//! The priors of standard coordinates on the host: their draws, their quantiles and their density.

use std::sync::Arc;

use rheplicant::slices::log_sum_exp;
use rheplicant::{Array, Execution, Expr, Stream};

use super::space::{Fields, Space};
use crate::prior::{Family, Link, Spacing, each_element, gamma_coordinate, ln_gamma, open_uniform};
use crate::{Function, Result, Site};

pub(crate) struct Chart(Vec<Part>);

struct Part {
    site: Site,
    family: Family,
    link: Link,
    /// The arguments that shape the density of the standard coordinates. Most families have none.
    shape: Vec<Array>,
    /// Gives those from a point, if they depend on earlier latents.
    moving: Option<Function>,
}

impl Chart {
    pub fn new(space: &Arc<Space>) -> Result<Self> {
        (0..space.sites.len()).map(|index| Part::new(space, index)).collect::<Result<_>>().map(Self)
    }

    fn dim(&self) -> usize {
        self.0.last().map_or(0, |part| part.site.range.end)
    }

    /// The coordinates of some latents, laid end to end. Each level in `cube` is a quantile given all
    /// that come before it.
    pub fn quantiles(&self, latents: impl Iterator<Item = usize>, cube: &[f64], point: &mut [f64]) {
        let is_moving = self.0.iter().any(|part| part.moving.is_some());
        let (mut whole, mut start) = (vec![0.0; if is_moving { self.dim() } else { 0 }], 0);
        for part in latents.map(|index| &self.0[index]) {
            let own = start..start + part.site.range.len();
            part.place(&cube[own.clone()], &part.moved(&whole), &mut point[own.clone()]);
            if is_moving {
                whole[part.site.range.clone()].copy_from_slice(&point[own.clone()]);
            }
            start = own.end;
        }
    }

    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let mut point = vec![0.0; self.dim()];
        for part in &self.0 {
            let (moved, own) = (part.moved(&point), &mut point[part.site.range.clone()]);
            if part.is_ordered() {
                part.place(
                    &own.iter().map(|_| open_uniform(stream)).collect::<Vec<_>>(),
                    &moved,
                    own,
                );
            } else {
                let each = own.iter_mut().zip(part.args(&moved));
                each.for_each(|(u, args)| *u = part.family.draw(stream, args));
            }
        }
        point
    }

    /// Gives the gamma variables behind each set of shares a new sum, which they do not depend on.
    pub fn redraw(&self, point: &mut [f64], stream: &mut Stream) {
        for part in self.0.iter().filter(|part| matches!(part.link, Link::Simplex)) {
            let shapes: Vec<_> = part.args(&part.moved(point)).map(|args| args[0]).collect();
            let (own, total) = (&mut point[part.site.range.clone()], shapes.iter().sum::<f64>());
            let logs: Vec<_> =
                own.iter().zip(&shapes).map(|(&u, &shape)| gamma_coordinate(u, shape)[0]).collect();
            let sum = gamma_coordinate(Family::Gamma.draw(stream, [total; 4]), total)[0];
            let shift = sum - log_sum_exp(&logs);
            own.iter_mut().zip(&shapes).for_each(|(u, shape)| *u += shift * shape.sqrt());
        }
    }

    pub fn log_density(&self, point: &[f64]) -> f64 {
        self.0.iter().map(|part| part.log_density(point)).sum()
    }
}

impl Part {
    fn new(space: &Arc<Space>, index: usize) -> Result<Self> {
        let (site, prior) = (space.sites[index].clone(), space.priors[index].clone());
        // A latent without a prior is drawn as a standard normal, and adds nothing to the density.
        let family = prior.as_ref().map_or(Family::FREE, |prior| prior.base);
        let link = prior.as_ref().map_or(Link::Independent, |prior| prior.link.clone());
        let mut part = Self { site, family, link, shape: Vec::new(), moving: None };
        let Some(prior) = prior.filter(|_| family.shape_args() > 0) else { return Ok(part) };
        let formulas = prior.shape_args();
        let is_earlier = |name| space.sites[..index].iter().any(|site| site.name == name);
        if formulas.iter().flat_map(Expr::names).any(is_earlier) {
            let (space, formulas) = (space.clone(), formulas.to_vec());
            let function = Function::new(space.ports(), &Execution::Compiled, move |u, device| {
                let earlier: Fields = space.physical(u)?.into_iter().take(index).collect();
                let each = formulas.iter().map(|arg| arg.eval(&earlier, Some(space.state.grid())));
                each.map(|value| Ok(value?.to_device(device).tensor())).collect()
            });
            part.moving = Some(function?);
        } else {
            let value = |arg: &Expr| arg.eval(&Fields::new(), Some(space.state.grid()))?.to_array();
            part.shape = formulas.iter().map(value).collect::<Result<_, _>>()?;
        }
        Ok(part)
    }

    fn is_ordered(&self) -> bool {
        matches!(self.link, Link::Ordered)
    }

    /// Only the coordinates of earlier latents are read.
    fn moved(&self, point: &[f64]) -> Option<Vec<Array>> {
        let shape = self.moving.as_ref()?.runner().evaluate(&[point]);
        Some(shape.unwrap_or_else(|_| vec![Array::scalar(f64::NAN)]))
    }

    fn args<'a>(&'a self, moved: &'a Option<Vec<Array>>) -> impl Iterator<Item = [f64; 4]> {
        each_element(moved.as_ref().unwrap_or(&self.shape), self.site.shape)
    }

    fn place(&self, cube: &[f64], moved: &Option<Vec<Array>>, own: &mut [f64]) {
        let elements = own.iter_mut().zip(cube).zip(self.args(moved));
        if !self.is_ordered() {
            return elements.for_each(|((u, &level), args)| *u = self.family.quantile(level, args));
        }
        // Each element is the least of those that remain, all of which lie above the last.
        let Spacing { first, gap } = Spacing::new(cube.len());
        let (mut ln_above, mut last) = (0.0, 0.0);
        for (at, ((u, level), args)) in elements.enumerate() {
            ln_above += (-level).ln_1p() / (cube.len() - at) as f64;
            let sum = self.family.quantile(-f64::exp_m1(ln_above), args);
            *u = if at == 0 { sum - first } else { ((sum - last) / gap).ln() };
            last = sum;
        }
    }

    fn log_density(&self, point: &[f64]) -> f64 {
        let (moved, own) = (self.moved(point), &point[self.site.range.clone()]);
        let each = |(u, args)| self.family.place(u, args)[1] + self.family.constant(args);
        if !self.is_ordered() {
            return own.iter().copied().zip(self.args(&moved)).map(each).sum();
        }
        let Spacing { first, gap } = Spacing::new(own.len());
        let steps = std::iter::once(own[0] + first).chain(own[1..].iter().map(|u| u.exp() * gap));
        let ascending = steps.scan(0.0, |sum, step| {
            *sum += step;
            Some(*sum)
        });
        let orders = if self.family.is_proper() { ln_gamma(own.len() as f64 + 1.0) } else { 0.0 };
        let slopes: f64 = own[1..].iter().map(|u| u + gap.ln()).sum();
        ascending.zip(self.args(&moved)).map(each).sum::<f64>() + slopes + orders
    }
}
