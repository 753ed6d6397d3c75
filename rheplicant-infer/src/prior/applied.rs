//! A prior whose arguments have values, in tensor code.

use rheplicant::{Array, Error, Field, Result, Shape};

use super::Link;
use super::family::Family;
use super::multivariate::{MAX_COUPLED, SUM_TOLERANCE};
use super::real::{Real, on_fields};
use super::special::ln_gamma;

pub(crate) struct Applied {
    pub(super) base: Family,
    pub(super) link: Link,
    pub args: Vec<Field>,
}

/// The standard coordinates of an ordered latent: one places its first element, and the others are
/// logarithms of gaps. At zero the elements are spread evenly about the median.
pub(crate) struct Spacing {
    pub first: f64,
    pub gap: f64,
}

impl Spacing {
    pub fn new(len: usize) -> Self {
        Self { first: 1.0 / len as f64 - 1.0, gap: 2.0 / len as f64 }
    }
}

/// The arguments of each element of a latent, row by row. Those that are not given are 1.
pub(crate) fn each_element(args: &[Array], shape: Shape) -> impl Iterator<Item = [f64; 4]> {
    (0..shape[0] * shape[1]).map(move |at| {
        let value = |arg: &Array| arg.at(at / shape[1], at % shape[1]);
        std::array::from_fn(|index| args.get(index).map_or(1.0, value))
    })
}

fn len(x: &Field) -> usize {
    x.shape().iter().product()
}

/// `matrix` times the elements of `x`, in the shape of `x`.
fn mixed(matrix: Array, x: &Field) -> Field {
    let column = Field::from(x.tensor().reshape([len(x), 1]));
    Field::from(matrix).matmul(&column).tensor().reshape(x.shape()).into()
}

fn is_first(x: &Field) -> Field {
    Array::from_fn(x.shape(), |row, column| f64::from(row + column == 0)).into()
}

/// The first element, and then the difference of each from the one before.
fn gaps(x: &Field) -> Field {
    mixed(Array::from_fn([len(x); 2], |i, j| f64::from(i == j) - f64::from(i == j + 1)), x)
}

/// `first` in the first element and `others` elsewhere. Neither sees the other's elements.
fn by_place(x: &Field, first: impl Fn(&Field) -> Field, others: impl Fn(&Field) -> Field) -> Field {
    let mask = is_first(x);
    others(&x.replace(&mask, &Field::scalar(1.0))).replace(&mask, &first(x))
}

fn ascending(u: &Field) -> Field {
    let Spacing { first, gap } = Spacing::new(len(u));
    let steps = by_place(u, |u| u + first, |u| u.exp() * gap);
    mixed(Array::from_fn([len(u); 2], |i, j| f64::from(j <= i)), &steps)
}

/// The sum of `each` over the elements of `x`, without repeating what they share.
fn total(each: Field, x: &Field) -> Field {
    each.sum() * (len(x) / len(&each)) as f64
}

impl Applied {
    pub fn physical(&self, u: &Field) -> Field {
        let value = |u: &Field| on_fields(u, &self.args, |u, args| self.base.place(u, args)[0]);
        match &self.link {
            Link::Independent => value(u),
            Link::Ordered => value(&ascending(u)),
            Link::Correlated(factor) => value(&mixed(factor.lower.clone(), u)),
            Link::Simplex => {
                let parts = value(u);
                &parts / parts.sum()
            }
        }
    }

    /// The inverse of `physical`. It is not finite outside the support, or on its edge.
    pub fn standard(&self, x: &Field) -> Field {
        let each = |x: &Field| on_fields(x, &self.args, |x, args| self.base.standard(x, args));
        match &self.link {
            Link::Independent => each(x),
            Link::Ordered => {
                let Spacing { first, gap } = Spacing::new(len(x));
                by_place(&gaps(&each(x)), |y| y - first, |step| (step / gap).ln())
            }
            Link::Correlated(factor) => mixed(factor.inverse.clone(), &each(x)),
            // Shares do not fix the sum of the gamma variables, so it is put at its mean.
            Link::Simplex => {
                let miss = (x.sum() - 1.0).abs() - SUM_TOLERANCE;
                let sum = [total(self.args[0].clone(), x)];
                each(&(x * on_fields(&miss, &sum, |by, [sum, ..]| by.pick(by.lift(f64::NAN), sum))))
            }
        }
    }

    /// The sum of the constants of the elements of `x`, and of the number of their orders.
    fn constant(&self, x: &Field) -> Field {
        let is_sorted = matches!(self.link, Link::Ordered) && self.base.is_proper();
        let orders = if is_sorted { ln_gamma(len(x) as f64 + 1.0) } else { 0.0 };
        total(on_fields(x, &self.args, |_, args| self.base.constant(args)), x) + orders
    }

    /// The log density of standard coordinates, summed. Only the family's shape arguments count.
    pub fn standard_density(&self, u: &Field) -> Field {
        let each =
            |u: &Field| total(on_fields(u, &self.args, |u, args| self.base.place(u, args)[1]), u);
        self.constant(u)
            + match self.link {
                Link::Ordered => {
                    let ln_gap = Spacing::new(len(u)).gap.ln();
                    each(&ascending(u)) + by_place(u, |_| 0.0.into(), |u| u + ln_gap).sum()
                }
                _ => each(u),
            }
    }

    /// The log density, summed over elements that must lie in the support.
    pub fn density(&self, x: &Field) -> Field {
        let each = || {
            let kernel = on_fields(x, &self.args, |x, args| self.base.kernel(x, args));
            total(kernel, x) + self.constant(x)
        };
        match &self.link {
            Link::Independent | Link::Ordered => each(),
            Link::Correlated(factor) => self.standard_density(&self.standard(x)) - factor.log_det,
            Link::Simplex => {
                let sum = total(self.args[0].clone(), x);
                each() + x.sum() + on_fields(&sum, &[], |sum, _| ln_gamma(sum))
            }
        }
    }

    /// The log density of values that were observed. Outside the support it is not finite.
    pub fn likelihood(&self, x: &Field) -> Field {
        match self.link {
            Link::Independent => {
                total(on_fields(x, &self.args, |x, args| self.base.log_density(x, args)), x)
            }
            _ => self.density(x) + self.standard(x).sum() * 0.0,
        }
    }

    /// How many elements of `x` are not strictly inside the support of a valid distribution.
    pub fn strays(&self, x: &Field) -> Field {
        let each = on_fields(x, &self.args, |x, args| self.base.strays(x, args));
        let ties =
            |gaps: &Field| on_fields(gaps, &[], |gap, [one, ..]| gap.pick(gap.lift(0.0), one));
        match self.link {
            Link::Ordered => (each + by_place(&gaps(x), |_| 0.0.into(), ties)).sum(),
            _ => each.sum(),
        }
    }

    /// The shape that the prior would give a latent.
    pub fn shape(&self) -> Shape {
        let shapes = self.args.iter().map(Field::shape);
        match (&self.link, shapes.fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])])) {
            (Link::Correlated(factor), [1, 1]) => [1, factor.len()],
            (_, shape) => shape,
        }
    }

    /// Refuses a number of elements that the prior cannot tie together.
    pub fn check_shape(&self, shape: Shape) -> Result<()> {
        let count = shape[0] * shape[1];
        let expected = match &self.link {
            Link::Correlated(factor) if count != factor.len() => {
                format!("{}, one for each row of the covariance", factor.len())
            }
            Link::Ordered if self.shape() != [1, 1] => {
                let expected = "one number, since the elements are sorted";
                return Err(Error::setting("an argument of its prior", "a list", expected));
            }
            Link::Ordered | Link::Simplex if !(2..=MAX_COUPLED).contains(&count) => {
                format!("between 2 and {MAX_COUPLED} for this prior; give it a size")
            }
            _ => return Ok(()),
        };
        Err(Error::setting("its number of elements", count, expected))
    }

    /// Refuses arguments that make no prior. They must fit each other.
    pub fn check(&self) -> Result<()> {
        if self.base.is_discrete() {
            let expected = "continuous, since engines move smoothly; counts can only be measured";
            return Err(Error::setting("the prior", self.base.signature().0, expected));
        }
        let args = self.args.iter().map(Field::to_array).collect::<Result<Vec<_>>>()?;
        each_element(&args, self.shape()).try_for_each(|args| self.base.check(args, "the prior"))
    }
}
