//! The unknowns of a model.

use std::ops::Range;

use indexmap::IndexMap;
use rheplicant::{Array, Expr, Shape};

use crate::Prior;
use crate::field_prior::Whole;

/// Values of latents by name, in physical units.
pub type Values = IndexMap<String, Array>;

/// The declaration of an unknown. A [`Prior`] converts into one.
///
/// Its shape is the one given; else that of its initial value; else that of the parameter it is
/// bound straight into; else that of its prior's arguments.
#[derive(Clone, Debug, Default)]
pub struct Latent {
    pub(crate) prior: Option<Prior>,
    pub(crate) whole: Option<Whole>,
    pub(crate) init: Option<Array>,
    pub(crate) shape: Option<Shape>,
    pub(crate) linear: bool,
    pub(crate) regularised: bool,
}

impl Latent {
    /// A latent with this prior. It starts at the prior's median.
    pub fn new(prior: Prior) -> Self {
        // The sum of shares is fixed by their prior, which the test of identifiability cannot see.
        let regularised = matches!(prior.link, crate::prior::Link::Simplex);
        Self { prior: Some(prior), regularised, ..Self::default() }
    }

    /// A latent without a prior, which can be optimised but not sampled. It starts at the value of
    /// the parameter it is bound straight into, unless it is given another.
    pub fn unconstrained() -> Self {
        Self::default()
    }

    /// Sets the starting value, which is repeated to fill a given shape.
    pub fn init(self, init: impl Into<Array>) -> Self {
        Self { init: Some(init.into()), ..self }
    }

    /// Sets the shape: `[1, n]` for a list or a spectrum, `[n, 1]` for a time series.
    pub fn shape(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// Claims that the prediction is linear in this latent. The claim is checked.
    pub fn linear(self) -> Self {
        Self { linear: true, ..self }
    }

    /// Says that the prior is meant to constrain this latent where the data do not, as for a smooth
    /// field or a network's weights. It is then left out of the test of identifiability, as is any
    /// latent whose prior depends on another.
    pub fn regularised(self) -> Self {
        Self { regularised: true, ..self }
    }

    /// The arguments of its prior.
    pub fn formulas(&self) -> &[Expr] {
        self.args()
    }

    /// The mean and the standard deviation, if its elements are independent and normal.
    pub fn as_normal(&self) -> Option<[&Expr; 2]> {
        self.prior.as_ref().filter(|_| self.whole.is_none())?.as_normal()
    }
}

impl From<Prior> for Latent {
    fn from(prior: Prior) -> Self {
        Self::new(prior)
    }
}

/// A latent's place in flat vectors, which list latents as declared and each one row by row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The latent's name.
    pub name: String,
    /// Its rows and columns.
    pub shape: Shape,
    /// Its elements' positions.
    pub range: Range<usize>,
}

impl Site {
    /// Sites laid end to end.
    pub fn pack<S: Into<String>>(latents: impl IntoIterator<Item = (S, Shape)>) -> Vec<Self> {
        let mut end = 0;
        let site = |(name, shape): (S, Shape)| {
            let start = end;
            end += shape[0] * shape[1];
            Self { name: name.into(), shape, range: start..end }
        };
        latents.into_iter().map(site).collect()
    }

    /// The shape without its axes of length 1.
    pub fn dims(&self) -> Vec<usize> {
        self.shape.into_iter().filter(|&len| len != 1).collect()
    }

    /// The name of one element, such as `t_unc[3]`.
    pub fn label(&self, element: usize) -> String {
        match self.dims()[..] {
            [] => self.name.clone(),
            [_] => format!("{}[{element}]", self.name),
            _ => format!("{}[{}, {}]", self.name, element / self.shape[1], element % self.shape[1]),
        }
    }

    /// This site's part of a flat vector.
    pub fn array(&self, flat: &[f64]) -> Array {
        Array::from_fn(self.shape, |row, column| {
            flat[self.range.start + row * self.shape[1] + column]
        })
    }
}

/// The length of a flat vector over `sites`.
pub(crate) fn dimension(sites: &[Site]) -> usize {
    sites.last().map_or(0, |site| site.range.end)
}

pub(crate) fn by_name(sites: &[Site], flat: &[f64]) -> Values {
    sites.iter().map(|site| (site.name.clone(), site.array(flat))).collect()
}

/// The name of the element at `index` of a flat vector.
pub(crate) fn label(sites: &[Site], index: usize) -> String {
    let site = sites.iter().find(|site| site.range.contains(&index));
    site.map(|site| site.label(index - site.range.start)).unwrap_or_default()
}

/// The first few elements of a flat vector, by name.
pub(crate) fn describe(sites: &[Site], values: &[f64]) -> String {
    let each =
        values.iter().enumerate().map(|(at, value)| format!("{} = {value}", label(sites, at)));
    each.take(6).chain((values.len() > 6).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}
