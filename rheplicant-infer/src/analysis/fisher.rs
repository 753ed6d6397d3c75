//! Forecasts: the Fisher information, the covariance it implies, and the spread of the prediction.

use faer::Mat;
use rheplicant::{Array, Expr};

use crate::latent::by_name;
use crate::linear::{Jacobian, MAX_DENSE, colouring};
use crate::{Error, Factor, Identifiability, Model, Result, Site, Target, Values};

/// The fraction of its prior variance that is added to each cell of a field, as white noise.
const SLACK: f64 = 1e-16;

/// An information matrix over a model's latents, in physical units, kept as its square root.
#[derive(Clone, Debug)]
pub struct Information {
    model: Model,
    values: Vec<f64>,
    factor: Factor,
}

/// The inverse of an [`Information`].
#[derive(Clone, Debug)]
pub struct Covariance(Information);

impl Model {
    /// The Fisher information at `at`, including what a noise level that varies with the latents
    /// tells. It does not depend on the data's values.
    pub fn fisher(&self, at: &Values) -> Result<Information> {
        let values = self.joint.space.flatten(at)?;
        let derivative = self.joint.misfit(false, true)?.pushforward(&self.all())?;
        let mut jacobian = Jacobian::new(self, &derivative, &self.all());
        jacobian.move_to(&values, self.precision(&values)?)?;
        let factor = jacobian.factor()?.ok_or_else(|| Error::TooLarge {
            task: "a Fisher matrix",
            latents: self.names(&self.all()),
        })?;
        Ok(Information { model: self.clone(), values, factor })
    }
}

impl Information {
    /// The latents, in the order of the matrix's rows.
    pub fn sites(&self) -> &[Site] {
        self.model.sites()
    }

    /// The matrix.
    pub fn matrix(&self) -> Array {
        let r = self.factor.to_matrix();
        let matrix = r.transpose() * &r;
        Array::from_fn([matrix.nrows(); 2], |i, j| matrix[(i, j)])
    }

    /// With the priors added, which must all be normal.
    pub fn with_priors(&self) -> Result<Self> {
        let (information, left_out) = self.with_normal_priors()?;
        left_out.into_iter().next().map_or(Ok(information), |name| Err(Error::NotGaussian(name)))
    }

    /// With the priors that are normal added. Also names the latents that are left flat. A prior that
    /// depends on another latent is refused.
    pub fn with_normal_priors(&self) -> Result<(Self, Vec<String>)> {
        let (mut precision, mut left_out, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        self.model.require_no_factor(&self.model.all())?;
        for (index, site) in self.sites().iter().enumerate() {
            let parents = self.model.joint.space.args(index).iter();
            if parents.flat_map(Expr::names).any(|name| self.model.joint.space.index(name).is_ok())
            {
                let error = rheplicant::Error::setting(
                    "its prior",
                    "hierarchical",
                    "fixed for a forecast; put numbers in place of the latents in it, or sample \
                     the model",
                );
                return Err(Error::Latent { latent: site.name.clone(), error });
            }
            let sd = self.model.joint.space.normal_sd(index, &self.values, &self.model.all())?;
            let is_field = self.model.is_gaussian_field(index);
            fields.extend(is_field.then_some(index));
            left_out.extend((sd.is_none() && !is_field).then(|| site.name.clone()));
            precision.extend(sd.map_or(vec![0.0; site.range.len()], |sd| {
                sd.iter().map(|sd| sd.powi(-2)).collect()
            }));
        }
        let information = Self { factor: self.factor.with_ridge(&precision), ..self.clone() };
        Ok((
            if fields.is_empty() { information } else { information.with_fields(&fields)? },
            left_out,
        ))
    }

    /// With the Gaussian priors on these whole fields added.
    fn with_fields(self, fields: &[usize]) -> Result<Self> {
        let (model, dim) = (&self.model, self.factor.dim());
        let too_large =
            || Error::TooLarge { task: "a forecast with priors", latents: model.names(fields) };
        if dim > MAX_DENSE {
            return Err(too_large());
        }
        let root = colouring(model, fields, &model.start())?;
        // A field that sums to zero has no precision matrix until that sum has some slack.
        let slack: Vec<_> = root.row_iter().map(|row| SLACK * row.squared_norm_l2()).collect();
        let inverse = Factor::dense(root.transpose(), 0.0).with_ridge(&slack).inverse_matrix();
        let mut rows = Mat::zeros(inverse.ncols(), dim);
        for (column, at) in inverse.transpose().col_iter().zip(model.positions(fields)) {
            rows.col_mut(at).copy_from(column);
        }
        let rows = faer::concat![[rows], [self.factor.to_matrix()]];
        let factor = rows
            .is_all_finite()
            .then(|| Factor::dense(rows.as_ref(), 0.0))
            .ok_or_else(too_large)?;
        Ok(Self { factor, ..self })
    }

    /// With `jitter` added along the diagonal.
    pub fn with_jitter(&self, jitter: f64) -> Result<Self> {
        crate::error::require(
            jitter >= 0.0 && jitter.is_finite(),
            "the jitter",
            jitter,
            "finite and not negative",
        )?;
        Ok(Self {
            factor: self.factor.with_ridge(&vec![jitter; self.factor.dim()]),
            ..self.clone()
        })
    }

    /// The inverse. A singular matrix is refused, with its null directions named.
    pub fn covariance(&self) -> Result<Covariance> {
        // Priors can rightly leave a direction 1e8 times weaker than the rest, so the bar is rounding.
        let report = Identifiability::new(
            self.sites(),
            self.model.joint.likelihood.count,
            &self.factor,
            1e-12,
            |_| false,
        )?;
        if report.nullity() > 0 {
            Err(Error::Degenerate(report.to_string()))
        } else {
            Ok(Covariance(self.clone()))
        }
    }
}

impl Covariance {
    /// The latents, in the order of the matrix's rows.
    pub fn sites(&self) -> &[Site] {
        self.0.sites()
    }

    /// The matrix.
    pub fn matrix(&self) -> Array {
        let dim = self.0.factor.dim();
        self.part(0..dim, 0..dim)
    }

    /// The standard deviation of each latent, in its own shape.
    pub fn sd(&self) -> Values {
        by_name(
            self.sites(),
            &self.0.factor.variances().into_iter().map(f64::sqrt).collect::<Vec<_>>(),
        )
    }

    /// The covariance of each element of `rows` with each element of `columns`.
    pub fn block(&self, rows: &str, columns: &str) -> Result<Array> {
        let range = |name| {
            self.0.model.joint.space.index(name).map(|index| self.sites()[index].range.clone())
        };
        Ok(self.part(range(rows)?, range(columns)?))
    }

    /// The covariance of the elements at these flat positions.
    pub fn among(&self, positions: &[usize]) -> Result<Array> {
        let (last, dim) = (positions.iter().max().copied().unwrap_or(0), self.0.factor.dim());
        crate::error::require(last < dim, "a position", last, &format!("under {dim}"))?;
        let matrix = self.0.factor.covariance_of(positions);
        Ok(Array::from_fn([positions.len(); 2], |i, j| matrix[(i, j)]))
    }

    fn part(&self, rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Array {
        let mut line = Vec::new();
        Array::from_fn([rows.len(), columns.len()], |row, column| {
            if column == 0 {
                line = self.0.factor.covariance_column(rows.start + row);
            }
            line[columns.start + column]
        })
    }

    /// The standard deviation of each cell of the prediction, to first order.
    pub fn propagate(&self) -> Result<Array> {
        let Information { model, values, factor } = &self.0;
        let mut derivative = model.joint.predict.pushforward(&model.all())?.runner();
        model
            .sites()
            .iter()
            .enumerate()
            .try_for_each(|(index, site)| derivative.set(index, site.array(values)))?;
        let mut variance = vec![0.0; model.data().values().len()];
        for column in factor.inverse_columns() {
            variance
                .iter_mut()
                .zip(derivative.evaluate(&[&column])?[0].values())
                .for_each(|(sum, change)| *sum += change * change);
        }
        Ok(Array::new(model.data().shape(), variance)?.map(f64::sqrt))
    }
}
