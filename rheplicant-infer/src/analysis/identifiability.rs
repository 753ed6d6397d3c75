//! Whether the data can tell the latents apart. Priors and the noise level play no part.

use std::fmt;

use indexmap::IndexMap;
use rheplicant::slices::dot;
use rheplicant::{Array, Field, Key};
use rheplicant_compile::Port;

use crate::latent::{by_name, dimension, label};
use crate::linear::{Direction, Jacobian, NullSpace};
use crate::{Error, Factor, Model, Result, Site, Target, Values};

/// How many null directions a message describes.
const SHOWN: usize = 4;
/// The arithmetic to spend on points from the prior, before a model is called degenerate.
const SEARCH_WORK: usize = 1 << 27;

/// The rank of the prediction's Jacobian at one point, over the data that are not flagged and with
/// each column scaled to unit length.
#[derive(Clone, Debug)]
pub struct Identifiability {
    /// The latents that were tested. Flat vectors follow them.
    pub sites: Vec<Site>,
    /// The number of data.
    pub n_data: usize,
    /// The singular values, in descending order. Above 400 unknowns, where a few touch every
    /// channel, they are those of the QR factor's diagonal blocks, which give the same rank.
    pub singular_values: Vec<f64>,
    /// The singular values up to this count as zero.
    pub threshold: f64,
    /// The length of each column before scaling.
    pub column_norms: Vec<f64>,
    /// The unknowns that only flagged data depend on. Their posterior is their prior.
    pub prior_only: Vec<usize>,
    directions: Vec<Direction>,
}

impl Identifiability {
    /// The usual ratio to the largest singular value, under which one counts as zero.
    pub const RTOL: f64 = 1e-8;

    /// `unseen` says of an unknown that the data ignore whether that is due to flags.
    pub(crate) fn new(
        sites: &[Site],
        n_data: usize,
        factor: &Factor,
        rtol: f64,
        unseen: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let NullSpace { column_norms, singular_values, threshold, mut directions } =
            factor.null_space(rtol)?;
        let prior_only: Vec<_> =
            (0..column_norms.len()).filter(|&at| column_norms[at] == 0.0 && unseen(at)).collect();
        let excused = |&&(at, _): &&(usize, f64)| prior_only.binary_search(&at).is_ok();
        directions.retain(|direction| {
            direction.iter().filter(excused).map(|(_, value)| value * value).sum::<f64>()
                < 1.0 - 1e-6
        });
        Ok(Self {
            sites: sites.to_vec(),
            n_data,
            singular_values,
            threshold,
            column_norms,
            prior_only,
            directions,
        })
    }

    /// The number of unknowns.
    pub fn n_par(&self) -> usize {
        dimension(&self.sites)
    }

    /// The number of directions that the data constrain.
    pub fn rank(&self) -> usize {
        self.n_par().saturating_sub(self.nullity() + self.prior_only.len())
    }

    /// The number of directions that they do not, leaving aside the unknowns that are prior-only.
    pub fn nullity(&self) -> usize {
        self.directions.len()
    }

    /// The smallest singular value that is not zero, over the largest.
    pub fn weakest_identified(&self) -> f64 {
        self.rank()
            .checked_sub(1)
            .map_or(0.0, |last| self.singular_values[last] / self.singular_values[0])
    }

    /// An orthonormal basis of the null space, in scaled units. With several, only their span is
    /// unique.
    pub fn null_vectors(&self) -> impl Iterator<Item = Vec<f64>> {
        self.directions.iter().map(|direction| {
            let mut dense = vec![0.0; self.n_par()];
            direction.iter().for_each(|&(at, value)| dense[at] = value);
            dense
        })
    }

    /// The same directions in physical units, each of length 1.
    pub fn directions(&self) -> impl Iterator<Item = Values> {
        self.null_vectors().map(|mut vector| {
            vector
                .iter_mut()
                .zip(&self.column_norms)
                .filter(|(_, norm)| **norm > 0.0)
                .for_each(|(value, norm)| *value /= norm);
            let length = dot(&vector, &vector).sqrt();
            by_name(&self.sites, &vector.iter().map(|value| value / length).collect::<Vec<_>>())
        })
    }

    /// For each direction, each latent's share of it. The shares sum to 1.
    pub fn participation(&self) -> impl Iterator<Item = IndexMap<&str, f64>> {
        self.directions.iter().map(|direction| {
            let share = |site: &Site| {
                direction
                    .iter()
                    .filter(|(at, _)| site.range.contains(at))
                    .map(|(_, value)| value * value)
                    .sum()
            };
            self.sites.iter().map(|site| (&*site.name, share(site))).collect()
        })
    }

    /// A sentence on the unknowns that are prior-only, if there are any.
    pub fn prior_only_note(&self) -> Option<String> {
        let names =
            crate::error::quoted(self.prior_only.iter().take(8).map(|&at| label(&self.sites, at)));
        let more = Some(self.prior_only.len().saturating_sub(8))
            .filter(|&more| more > 0)
            .map_or(String::new(), |more| format!(" and {more} more"));
        (!self.prior_only.is_empty())
            .then(|| format!("Prior-only, since all their data are flagged: {names}{more}."))
    }
}

impl fmt::Display for Identifiability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.n_par())?;
        if self.nullity() == 0 {
            return write!(
                f,
                ", and the weakest direction has {:.1e} of the strongest's pull",
                self.weakest_identified()
            );
        }
        write!(
            f,
            ", so {} direction{} the data unchanged:",
            self.nullity(),
            if self.nullity() == 1 { " leaves" } else { "s leave" }
        )?;
        for (number, (direction, shares)) in
            (1..=SHOWN).zip(self.directions.iter().zip(self.participation()))
        {
            let mut parts: Vec<_> = self
                .sites
                .iter()
                .zip(shares.into_values())
                .filter(|&(_, share)| share >= 0.005)
                .collect();
            parts.sort_by(|a, b| b.1.total_cmp(&a.1));
            let part = |&(site, share): &(&Site, f64)| {
                let moved: Vec<_> = direction
                    .iter()
                    .filter(|(at, value)| site.range.contains(at) && value.abs() > 1e-6)
                    .collect();
                let name = if let [&(at, _)] = moved[..] {
                    site.label(at - site.range.start)
                } else {
                    site.name.clone()
                };
                format!("`{name}` {:.0}%", 100.0 * share)
            };
            write!(
                f,
                "\n  direction {number}: {}",
                parts.iter().map(part).collect::<Vec<_>>().join(", ")
            )?;
        }
        if self.nullity() > SHOWN {
            write!(f, "\n  and {} more", self.nullity() - SHOWN)
        } else {
            Ok(())
        }
    }
}

impl Model {
    /// The rank of the data's dependence on `names` at `at`, with [`Identifiability::RTOL`] as `rtol`
    /// unless you have reason for another. Blocks that each pass can still fail together.
    pub fn identifiability(
        &self,
        names: &[&str],
        at: &Values,
        rtol: f64,
    ) -> Result<Identifiability> {
        crate::error::require(rtol > 0.0 && rtol < 1.0, "rtol", rtol, "between 0 and 1")?;
        let block = self.indices(names)?;
        let report = self.identify(
            &block,
            &mut self.seen_jacobian(&block)?,
            &self.joint.space.flatten(at)?,
            rtol,
        )?;
        report.ok_or_else(|| Error::TooLarge { task: "a rank test", latents: self.names(&block) })
    }

    /// The test that every engine runs first. It covers the latents that reach the prediction,
    /// except those whose prior is meant to constrain them. It gives `None` if there are none, or
    /// if their Jacobian is too large to factorise, and an error if some direction is free.
    pub fn check_identifiable(&self) -> Result<Option<&Identifiability>> {
        let report = self.cache.identifiability.get(|| self.identify_generically())?;
        match report {
            Some(report) if report.nullity() > 0 => Err(Error::Degenerate(report.to_string())),
            _ => Ok(report.as_ref()),
        }
    }

    /// A start is often special, as a depth of zero hides a trough's width, so the test is made near
    /// it, then near the twin's own values, then across the prior. Only a degeneracy that
    /// holds at several points belongs to the model.
    fn identify_generically(&self) -> Result<Option<Identifiability>> {
        let space = &self.joint.space;
        let is_bound = |index: usize| {
            space
                .bindings
                .iter()
                .any(|binding| binding.reads().contains(&&*self.sites()[index].name))
        };
        let block: Vec<_> = self
            .all()
            .into_iter()
            .filter(|&index| is_bound(index) && !space.regularised[index])
            .collect();
        if block.is_empty() {
            return Ok(None);
        }
        let (mut jacobian, mut stream, mut best) =
            (self.seen_jacobian(&block)?, Key::new(0).stream(), None::<Identifiability>);
        let size = dimension(&jacobian.sites);
        let work = self.data().values().len() * size.min(32) + size.min(400).pow(3);
        for attempt in 0..3 + (SEARCH_WORK / work).clamp(1, 200) {
            let point = match attempt {
                0 | 1 => self
                    .start()
                    .iter()
                    .map(|u| u + [0.2, 1e-3][attempt] * stream.normal())
                    .collect(),
                _ => self.draw_prior(&mut stream),
            };
            let mut values = self.physical_flat(&point)?;
            if attempt == 2 {
                self.move_to_twin(&mut values);
                values.iter_mut().for_each(|value| *value *= 1.0 + 1e-3 * stream.normal());
            }
            let report = self.identify(&block, &mut jacobian, &values, Identifiability::RTOL)?;
            best = best.into_iter().chain(report).min_by_key(Identifiability::nullity);
            if best.as_ref().is_some_and(|best| best.nullity() == 0) {
                break;
            }
        }
        Ok(best)
    }

    /// Gives each latent that goes straight into a parameter the value that the twin has there.
    fn move_to_twin(&self, values: &mut [f64]) {
        let space = &self.joint.space;
        for site in self.sites() {
            let direct = space.bindings.iter().find(|binding| binding.is_direct(&site.name));
            if let Some(Ok(own)) = direct.map(|binding| space.twin.parameter(&binding.targets[0])) {
                values[site.range.clone()].copy_from_slice(own.values());
            }
        }
    }

    /// The Jacobian by physical values of the prediction, kept only where its last input is not zero.
    pub(crate) fn seen_jacobian(&self, block: &[usize]) -> Result<Jacobian> {
        let seen = self.joint.function(
            vec![Port::slow(self.joint.likelihood.weight.clone())],
            |joint, inputs, device| {
                let (values, seen) = inputs.split_at(inputs.len() - 1);
                let prediction = joint.predict.call(values, device)?.swap_remove(0);
                Ok(vec![Field::scalar(0.0).replace(&seen[0].clone().into(), &prediction.into())])
            },
        )?;
        // Wide priors often put the start where a digitiser saturates, which says nothing of the data.
        Ok(Jacobian::new(self, &seen.unclamped(block).pushforward(block)?, block))
    }

    fn identify(
        &self,
        block: &[usize],
        jacobian: &mut Jacobian,
        values: &[f64],
        rtol: f64,
    ) -> Result<Option<Identifiability>> {
        let likelihood = &self.joint.likelihood;
        let mut factor_of =
            |seen: Array| jacobian.move_to(values, seen).and_then(|()| jacobian.factor());
        let Some(factor) = factor_of(likelihood.weight.clone())? else { return Ok(None) };
        let unflagged = factor
            .column_norms()
            .contains(&0.0)
            .then(|| factor_of(likelihood.weight.map(|_| 1.0)))
            .transpose()?
            .flatten();
        let norms = unflagged.map(|factor| factor.column_norms());
        let has_prior = |at: usize| {
            block.iter().zip(&jacobian.sites).any(|(&index, site)| {
                site.range.contains(&at) && self.joint.space.priors[index].is_some()
            })
        };
        let unseen =
            |at: usize| norms.as_ref().is_some_and(|norms| norms[at] > 0.0) && has_prior(at);
        Identifiability::new(&jacobian.sites, likelihood.count, &factor, rtol, unseen).map(Some)
    }
}
