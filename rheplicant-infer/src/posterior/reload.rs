//! Reads back a posterior that [`Posterior::write_netcdf`] wrote.

use std::path::Path;

use rheplicant::Array;
use rust_hdf5::{H5File, H5Group};

use super::netcdf::variable_name;
use super::{Kind, MAX_VALUES, Posterior, Problem, Weighted};
use crate::latent::dimension;
use crate::{Error, Result, Site};

type Reading<T> = Result<T, Box<dyn std::error::Error>>;

const VERSION: &str = "1";
const KINDS: [(Kind, &str); 3] =
    [(Kind::Markov, "markov"), (Kind::Independent, "independent"), (Kind::Point, "point")];
const STATISTICS: [&str; 8] =
    ["lp", "diverging", "energy", "acceptance_rate", "step_size", "tree_depth", "n_steps", "log_q"];

impl Posterior {
    /// What ArviZ's layout has no place for, as text with a line for each item.
    pub(super) fn write_record(&self, group: &H5Group) -> rust_hdf5::Result<()> {
        let lines =
            |items: Vec<String>| items.iter().map(|item| item.replace('\n', " ") + "\n").collect();
        let site = |site: &Site| format!("{} {} {}", site.shape[0], site.shape[1], site.name);
        let numbers =
            |values: &[f64]| lines(values.iter().map(|value| format!("{value:e}")).collect());
        let kind = KINDS.iter().find(|known| known.0 == self.kind).map_or("", |known| known.1);
        let record: [(&str, String); 7] = [
            ("format_version", VERSION.into()),
            ("draws_are", kind.into()),
            ("latents", lines(self.sites.iter().map(site).collect())),
            ("notes", lines(self.notes.clone())),
            ("problems", lines(self.problems.iter().map(Problem::to_string).collect())),
            ("log_evidence", numbers(self.log_evidence.as_slice())),
            ("log_evidence_error", numbers(self.log_evidence_error.as_slice())),
        ];
        let mut given = record.iter().filter(|(_, text)| !text.is_empty());
        given.try_for_each(|(name, text)| group.set_attr_string(name, text))
    }

    /// The draws in a `posterior.nc`, with their weights, statistics, evidence, notes and verdict.
    /// Its [`best`](Self::best) point is the best of those draws.
    pub fn read_netcdf(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read(path).map_err(|error| Error::Read {
            path: path.display().to_string(),
            reason: error.to_string(),
        })
    }
}

fn read(path: &Path) -> Reading<Posterior> {
    let file = H5File::options().best_effort_locking().open(path)?;
    let group = file.root_group().group("posterior")?;
    let text = |name| group.attr_string(name).unwrap_or_default();
    if text("format_version") != VERSION {
        return Err(format!(
            "its format is not version {VERSION}; another program or a later version wrote it"
        )
        .into());
    }
    let site = |line: &str| {
        let [rows, columns, name] = line.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
        let shape = [rows.parse::<u32>().ok()?, columns.parse().ok()?].map(|len| len as usize);
        (1..=MAX_VALUES).contains(&(shape[0] * shape[1])).then(|| (name.to_owned(), shape))
    };
    let sites =
        Site::pack(text("latents").lines().map(site).collect::<Option<Vec<_>>>().ok_or(DAMAGED)?);
    let length =
        |name| Ok::<_, rust_hdf5::Hdf5Error>(file.dataset(name)?.total_elements()? as usize);
    let (chains, draws) = (length("posterior/chain")?, length("posterior/draw")?);
    let count = chains.saturating_mul(draws);
    let values = rows(&file, "posterior", &sites, count)?.into_values();
    let mut posterior = Posterior::markov(&text("engine"), &sites, chains, values);
    posterior.kind = KINDS.iter().find(|known| known.1 == text("draws_are")).ok_or(DAMAGED)?.0;
    posterior.notes = text("notes").lines().map(String::from).collect();
    posterior.problems = text("problems").lines().map(|line| Problem::Saved(line.into())).collect();
    [posterior.log_evidence, posterior.log_evidence_error] =
        ["log_evidence", "log_evidence_error"].map(|name| text(name).trim().parse().ok());
    for name in STATISTICS {
        let path = format!("sample_stats/{name}");
        if file.dataset(&path).is_ok() {
            posterior.statistics.insert(name, list(&file, &path, count)?);
        }
    }
    let heights = posterior.statistic("lp").into_iter().flatten().enumerate();
    let best = heights.max_by(|a, b| a.1.total_cmp(b.1)).map_or(0, |best| best.0);
    posterior.best = posterior.draw(best).to_vec();
    if let Ok(count) = length("weighted/draw") {
        let (points, weights) =
            (rows(&file, "weighted", &sites, count)?, list(&file, "weighted_stats/weight", count)?);
        posterior.weighted = Some(Weighted::new(points, weights));
    }
    Ok(posterior)
}

const DAMAGED: &str = "it is damaged";

/// The latents of a group, with a row for each of `count` draws.
fn rows(file: &H5File, group: &str, sites: &[Site], count: usize) -> Reading<Array> {
    let dim = dimension(sites);
    if !(1..=MAX_VALUES).contains(&count.saturating_mul(dim)) {
        return Err(DAMAGED.into());
    }
    let mut values = Vec::new();
    for site in sites {
        let own =
            list(file, &format!("{group}/{}", variable_name(site)), count * site.range.len())?;
        values.resize(count * dim, 0.0);
        for (row, own) in values.chunks_mut(dim).zip(own.chunks(site.range.len())) {
            row[site.range.clone()].copy_from_slice(own);
        }
    }
    Ok(Array::new([count, dim], values)?)
}

fn list(file: &H5File, name: &str, len: usize) -> Reading<Vec<f64>> {
    let dataset = file.dataset(name)?;
    match dataset.total_elements()? as usize {
        found if found != len => Err(DAMAGED.into()),
        _ if name == "sample_stats/diverging" => {
            Ok(dataset.read_raw::<i8>()?.into_iter().map(f64::from).collect())
        }
        _ => Ok(dataset.read_raw()?),
    }
}
