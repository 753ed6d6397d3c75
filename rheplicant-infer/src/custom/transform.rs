//! From standard coordinates to physical values and their log prior, and the way back for a gradient.

use std::sync::Arc;

use burn::tensor::Tensor;
use rheplicant::{Execution, Field};

use crate::model::{Fields, Lazy, Space};
use crate::prior::{Dual, Family, each_element};
use crate::{Function, Result, Runner};

pub(super) enum Transform {
    /// Every element has a fixed prior of its own, which plain arithmetic serves fastest.
    Plain(Vec<Element>),
    /// The programs out and back, without and with the Jacobian.
    Compiled(Arc<Space>, Box<[[Lazy; 2]; 2]>),
}

pub(super) struct Element {
    family: Family,
    args: [f64; 4],
    constant: f64,
    bounds: [f64; 2],
}

impl Element {
    fn new(family: Family, args: [f64; 4]) -> Self {
        let [low, high] = family.support(args);
        let bounds = [low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY)];
        Self { family, args, constant: family.constant(args), bounds }
    }

    /// Rounding can put a value on a bound, where a likelihood may be undefined.
    fn holds(&self, x: f64) -> bool {
        self.bounds[0] < x && x < self.bounds[1]
    }
}

impl Transform {
    pub fn new(space: &Arc<Space>) -> Result<Self> {
        let mut elements = Vec::new();
        for (index, site) in space.sites.iter().enumerate() {
            let Some((family, args)) = space.fixed_prior(index)? else {
                return Ok(Self::Compiled(space.clone(), Box::default()));
            };
            elements.extend(each_element(&args, site.shape).map(|args| Element::new(family, args)));
        }
        Ok(Self::Plain(elements))
    }

    /// The standard coordinates of `values`, if they can be found quickly and are finite.
    pub fn standard(&self, values: &[f64]) -> Option<Vec<f64>> {
        let Self::Plain(elements) = self else { return None };
        let one = |(element, &x): (&Element, &f64)| {
            Some(element.family.standard(x, element.args)).filter(|u| u.is_finite())
        };
        elements.iter().zip(values).map(one).collect()
    }

    pub fn mapper(&self, jacobian: bool) -> Result<Mapper<'_>> {
        Ok(match self {
            Self::Plain(elements) => {
                Mapper::Plain { elements, jacobian, slopes: vec![[0.0; 2]; elements.len()] }
            }
            Self::Compiled(space, programs) => {
                let [out, back] = &programs[usize::from(jacobian)];
                let out = out.get(|| outward(space, jacobian))?.runner();
                Mapper::Compiled(Box::new([out, back.get(|| backward(space, jacobian))?.runner()]))
            }
        })
    }
}

fn placed(space: &Space, u: &[Tensor<2>], jacobian: bool) -> rheplicant::Result<(Fields, Field)> {
    let values = space.physical(u)?;
    let prior = if jacobian { space.standard_log_prior(u) } else { space.log_prior(&values) };
    Ok((values, prior?))
}

/// Gives the values, their log prior, and how many of them lie outside its support.
fn outward(space: &Arc<Space>, jacobian: bool) -> rheplicant::Result<Function> {
    let space = space.clone();
    Function::new(space.ports(), &Execution::Compiled, move |u, device| {
        let (values, prior) = placed(&space, u, jacobian)?;
        let strays = space.strays(&values)?;
        let outputs = values.values().chain([&prior, &strays]);
        Ok(outputs.map(|field| field.to_device(device).tensor()).collect())
    })
}

/// Also takes the likelihood's gradient by the values, and gives the posterior's by the coordinates.
fn backward(space: &Arc<Space>, jacobian: bool) -> rheplicant::Result<Function> {
    let (space, count) = (space.clone(), space.sites.len());
    let ports = [space.ports(), space.ports()].concat();
    let tangent = Function::new(ports, &Execution::Compiled, move |inputs, device| {
        let (values, prior) = placed(&space, &inputs[..count], jacobian)?;
        let terms = values.values().zip(&inputs[count..]);
        let total = terms.fold(prior, |sum, (x, pull)| sum + (x * Field::from(pull.clone())).sum());
        Ok(vec![total.to_device(device).tensor()])
    })?;
    tangent.gradient(&(0..count).collect::<Vec<_>>())
}

/// One thread's working memory.
pub(super) enum Mapper<'a> {
    Plain {
        elements: &'a [Element],
        jacobian: bool,
        /// Of each value and of the log prior, at the last point that was placed for a gradient.
        slopes: Vec<[f64; 2]>,
    },
    Compiled(Box<[Runner; 2]>),
}

impl Mapper<'_> {
    /// Writes the physical values. Gives their log prior, or minus infinity unless all lie strictly
    /// inside its support. `SLOPES` prepares for `pull_back`.
    #[inline]
    pub fn place<const SLOPES: bool>(&mut self, point: &[f64], values: &mut [f64]) -> Result<f64> {
        let (mut total, mut is_inside) = (0.0, true);
        match self {
            Self::Plain { elements, jacobian, slopes } => {
                let each = elements.iter().zip(point).zip(values).zip(slopes);
                for (((element, &u), value), slopes) in each {
                    let (family, args) = (element.family, element.args.map(|arg| Dual(arg, [0.0])));
                    let [x, density] = match SLOPES {
                        true => family.place(Dual(u, [1.0]), args),
                        false => family.place(u, element.args).map(|value| Dual(value, [0.0])),
                    };
                    let density = if *jacobian { density } else { family.kernel(x, args) };
                    (*value, *slopes) = (x.0, [x.1[0], density.1[0]]);
                    total += density.0 + element.constant;
                    is_inside &= element.holds(x.0);
                }
            }
            Self::Compiled(runners) => {
                let mut rest = [0.0; 2];
                runners[0].run(&[point], &mut [values, &mut rest])?;
                (total, is_inside) = (rest[0], rest[1] == 0.0);
            }
        }
        Ok(if is_inside && total.is_finite() { total } else { f64::NEG_INFINITY })
    }

    /// Writes the gradient of the log posterior, given the likelihood's by the physical values.
    #[inline]
    pub fn pull_back(&mut self, point: &[f64], pull: &[f64], gradient: &mut [f64]) -> Result<()> {
        match self {
            Self::Plain { slopes, .. } => {
                let each = gradient.iter_mut().zip(pull).zip(slopes);
                each.for_each(|((own, pull), [value, prior])| *own = pull * *value + *prior);
            }
            Self::Compiled(runners) => {
                runners[1].run(&[point, pull], &mut [&mut [0.0], gradient])?
            }
        }
        Ok(())
    }
}
