//! Short hashes that tell one run from another.

use rheplicant::Key;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::{Model, Result, Target};

/// What a checkpoint belongs to.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    version: String,
    key: Key,
    settings: u64,
    data: Option<String>,
    density: u64,
}

impl Fingerprint {
    pub fn new(target: &dyn Target, settings: &impl Serialize, key: Key) -> Result<Self> {
        Ok(Self {
            settings: xxhash_rust::xxh3::xxh3_64(&super::encode(settings)?),
            data: target.model().map(Model::data_fingerprint),
            density: probe(target)?,
            ..Self::of_key(key)
        })
    }

    pub fn of_key(key: Key) -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), key, settings: 0, data: None, density: 0 }
    }

    /// What has changed since `earlier`.
    pub fn change(&self, earlier: &Self) -> Option<&'static str> {
        [
            (self.version != earlier.version, "the version of rheplicant"),
            (self.key != earlier.key, "the seed"),
            (self.data != earlier.data, "the data"),
            (self.settings != earlier.settings, "a setting of the engine"),
            (self.density != earlier.density, "the model, its data or the device"),
        ]
        .into_iter()
        .find_map(|(changed, what)| changed.then_some(what))
    }
}

/// A closure cannot be read, so a target is known by what it gives at a few points.
fn probe(target: &dyn Target) -> Result<u64> {
    let (mut hash, mut evaluator) = (Xxh3::new(), target.evaluator()?);
    hash.update(format!("{:?}", target.sites()).as_bytes());
    let (mut stream, mut values) = (Key::new(0).stream(), vec![0.0; target.dim()]);
    for point in [target.start(), target.draw_prior(&mut stream), target.draw_prior(&mut stream)] {
        evaluator.physical(&point, &mut values)?;
        // The engine may never go where this fails, and reports it itself if it does.
        add(&mut hash, &[evaluator.value(&point).unwrap_or(f64::NAN)]);
        add(&mut hash, &values);
    }
    Ok(hash.digest())
}

fn add(hash: &mut Xxh3, values: &[f64]) {
    for block in values.chunks(1024) {
        // Adding zero merges the two zeros.
        let bytes: Vec<_> = block.iter().map(|value| (value + 0.0).to_le_bytes()).collect();
        hash.update(bytes.as_flattened());
    }
}

impl Model {
    /// A hash of the data, of which cells are flagged, and of the factors that are measurements or
    /// formulas. Evidences can be compared only where it is the same. The noise is no part of it.
    pub fn data_fingerprint(&self) -> String {
        let (mut hash, weight) = (Xxh3::new(), &self.joint.likelihood.weight);
        let [rows, columns] = self.data().shape();
        add(&mut hash, &[rows as f64, columns as f64]);
        for row in 0..rows {
            let mut values = self.data().row_values(row).to_vec();
            if self.n_data() < rows * columns {
                let flagged = (0..columns).filter(|&column| weight.at(row, column) == 0.0);
                flagged.for_each(|column| values[column] = f64::INFINITY);
            }
            add(&mut hash, &values);
        }
        hash.update(self.factor_data().concat().as_bytes());
        format!("{:032x}", hash.digest128())
    }
}
