//! A posterior as the NetCDF-4 file that ArviZ reads.

use std::path::Path;

use rheplicant::Array;
use rust_hdf5::{H5Dataset, H5File, H5Group, H5Type};

use super::{Posterior, Weighted};
use crate::{Error, Result, Site};

impl Posterior {
    /// Writes the groups `posterior` and `sample_stats`, for `arviz.from_netcdf`. Axes of length 1
    /// within a latent are left out. NetCDF forbids `/` in a name, so it becomes the look-alike `∕`.
    pub fn write_netcdf(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.write(path).map_err(|error| Error::Write {
            path: path.display().to_string(),
            reason: error.to_string(),
        })
    }

    fn write(&self, path: &Path) -> rust_hdf5::Result<()> {
        let file = H5File::create(path)?;
        let group = file.create_group("posterior")?;
        group.set_attr_string("inference_library", "rheplicant")?;
        group.set_attr_string("engine", &self.engine)?;
        self.write_record(&group)?;
        let [chain, draw] = self.axes(&group)?;
        self.latents(&group, &[&chain, &draw], |site| self.site_draws(site))?;
        if !self.statistics.is_empty() {
            let group = file.create_group("sample_stats")?;
            let axes = self.axes(&group)?;
            for (&name, values) in &self.statistics {
                match name {
                    "diverging" => {
                        let flags: Vec<i8> = values.iter().map(|&value| value as i8).collect();
                        // NetCDF has no booleans. This attribute is how xarray marks them.
                        let marker = variable(&group, name, &axes.each_ref(), &flags)?
                            .new_attr::<rust_hdf5::VarLenUnicode>()
                            .shape(())
                            .create("dtype")?;
                        marker.write_string("bool")?;
                    }
                    _ => _ = variable(&group, name, &axes.each_ref(), values)?,
                }
            }
        }
        if let Some(Weighted { points, weights, .. }) = &self.weighted {
            let group = file.create_group("weighted")?;
            let axis = Axis::new(&group, "draw", weights.len())?;
            let part = |site: &Site| {
                Array::from_fn([weights.len(), site.range.len()], |row, at| {
                    points.at(row, site.range.start + at)
                })
            };
            self.latents(&group, &[&axis], part)?;
            let group = file.create_group("weighted_stats")?;
            variable(&group, "weight", &[&Axis::new(&group, "draw", weights.len())?], weights)?;
        }
        if let Some(run) = &self.nested {
            let group = file.create_group("nested")?;
            let axis = Axis::new(&group, "point", run.birth.len())?;
            variable(&group, "log_likelihood", &[&axis], &run.log_likelihood)?;
            variable(&group, "birth", &[&axis], &run.birth)?;
        }
        file.close()
    }

    fn latents(
        &self,
        group: &H5Group,
        leading: &[&Axis],
        values: impl Fn(&Site) -> Array,
    ) -> rust_hdf5::Result<()> {
        for site in &self.sites {
            let (label, mut own) = (variable_name(site), Vec::new());
            for (index, len) in site.dims().into_iter().enumerate() {
                let mut name = format!("{label}_dim_{index}");
                while self.sites.iter().any(|site| site.name == name) {
                    name.push('_');
                }
                own.push(Axis::new(group, &name, len)?);
            }
            let axes: Vec<_> = leading.iter().copied().chain(&own).collect();
            variable(group, &label, &axes, values(site).values())?;
        }
        Ok(())
    }

    fn axes(&self, group: &H5Group) -> rust_hdf5::Result<[Axis; 2]> {
        let [chains, draws] = self.shape();
        Ok([Axis::new(group, "chain", chains)?, Axis::new(group, "draw", draws)?])
    }
}

pub(super) fn variable_name(site: &Site) -> String {
    site.name.replace('/', "\u{2215}")
}

/// A NetCDF dimension. Every axis of every variable needs one.
struct Axis {
    scale: H5Dataset,
    len: u64,
}

impl Axis {
    fn new(group: &H5Group, name: &str, len: usize) -> rust_hdf5::Result<Self> {
        let scale = group.new_dataset::<i64>().shape([len as u64]).create(name)?;
        scale.write_raw(&(0..len as i64).collect::<Vec<_>>())?;
        scale.set_scale(Some(name))?;
        Ok(Self { scale, len: len as u64 })
    }
}

fn variable<T: H5Type>(
    group: &H5Group,
    name: &str,
    axes: &[&Axis],
    values: &[T],
) -> rust_hdf5::Result<H5Dataset> {
    let dataset = group
        .new_dataset::<T>()
        .shape(axes.iter().map(|axis| axis.len).collect::<Vec<_>>())
        .create(name)?;
    dataset.write_raw(values)?;
    axes.iter()
        .enumerate()
        .try_for_each(|(index, axis)| dataset.attach_scale(index, &axis.scale))?;
    Ok(dataset)
}
