//! Format version 1 in HDF5. The manual describes it, and a fixture holds every later release to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rheplicant::{Array, Shape};
use rheplicant_infer::Root;
use rust_hdf5::{H5File, H5Group};
use serde::{Deserialize, Serialize};

use super::{Allow, Archive, MAX_VALUES, seal};
use crate::basis::Dictionary;
use crate::factorization::MAX_WIDTH;
use crate::form::width;
use crate::{Column, Error, Form, Layout, Record, Support, Term};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PRECISION: &str = "float64";
/// The groups of the exact terms, of those on the basis, and of their joint forms.
const TIERS: [&str; 3] = ["linear", "reduced", "joint"];

#[derive(Serialize, Deserialize)]
struct Manifest {
    precision: String,
    nights: usize,
    next_position: f64,
    layout: Layout,
    model: BTreeMap<String, String>,
    notes: BTreeMap<String, String>,
    #[serde(deserialize_with = "Option::deserialize")]
    basis: Option<BasisFacts>,
}

#[derive(Serialize, Deserialize)]
struct BasisFacts {
    fingerprint: String,
    size: usize,
    shape: Shape,
    reference: Vec<(String, Shape, Vec<f64>)>,
    support: Support,
}

#[derive(Serialize, Deserialize)]
struct NightFacts {
    #[serde(flatten)]
    record: Record,
    position: f64,
    allowed: Allow,
    has_joint: bool,
}

pub(super) fn write(archive: &Archive, path: &Path) -> Result<()> {
    let file = H5File::options().no_locking().userblock(seal::SIZE as u64).create(path)?;
    file.set_attr_numeric("format_version", &seal::FORMAT_VERSION)?;
    let facts = |own: &Arc<Dictionary>| BasisFacts {
        fingerprint: own.fingerprint.clone(),
        size: own.size(),
        shape: own.shape,
        reference: (own.reference.iter())
            .map(|(name, value)| (name.clone(), value.shape(), value.values().to_vec()))
            .collect(),
        support: own.support.clone(),
    };
    let manifest = Manifest {
        precision: PRECISION.into(),
        nights: archive.entries.len(),
        next_position: archive.next_position,
        layout: archive.layout.clone(),
        model: archive.model.clone(),
        notes: archive.notes.clone(),
        basis: archive.dictionary.as_ref().map(facts),
    };
    file.write_vlen_strings("manifest", &[&serde_json::to_string(&manifest)?])?;
    let (mut nights, mut forms) = (Vec::new(), [Vec::new(), Vec::new(), Vec::new()]);
    for entry in &archive.entries {
        let (term, position, allowed) = (&entry.term, entry.position, entry.allowed);
        let (record, has_joint) = (term.record.clone(), term.joint.is_some());
        nights.push(serde_json::to_string(&NightFacts { record, position, allowed, has_joint })?);
        forms[usize::from(term.record.approximation.is_some())].push(&term.form);
        forms[2].extend(&term.joint);
    }
    if !nights.is_empty() {
        file.write_vlen_strings("nights", &nights.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    for (name, forms) in TIERS.iter().zip(&forms).filter(|(_, forms)| !forms.is_empty()) {
        write_forms(&file.create_group(name)?, forms)?;
    }
    let running = file.create_group("running")?;
    for (name, form) in TIERS.iter().zip(&archive.running).filter(|(_, form)| form.dim() > 0) {
        write_forms(&running.create_group(name)?, &[form])?;
    }
    if let Some(own) = &archive.dictionary {
        let group = file.create_group("basis")?;
        for (name, array) in
            [("rows", &own.rows), ("weights", &own.weights), ("probes", &own.probes)]
        {
            write_array(&group, name, &array.shape(), array.values())?;
        }
    }
    // The seal is written next, and that waits for the disk.
    Ok(file.close_no_sync()?)
}

fn write_forms(group: &H5Group, forms: &[&Form]) -> Result<()> {
    let (count, dim) = (forms.len(), forms[0].dim());
    let rows = || forms.iter().flat_map(|form| &form.root.rows()[..dim]);
    let r: Vec<_> = rows().flat_map(|row| &row[..dim]).copied().collect();
    write_array(group, "R", &[count, dim, dim], &r)?;
    write_array(group, "z", &[count, dim], &rows().map(|row| row[dim]).collect::<Vec<_>>())?;
    write_array(group, "c", &[count], &forms.iter().map(|form| form.constant).collect::<Vec<_>>())
}

fn write_array(group: &H5Group, name: &str, shape: &[usize], values: &[f64]) -> Result<()> {
    let shape: Vec<_> = shape.iter().map(|&len| len as u64).collect();
    Ok(group.new_dataset::<f64>().shape(shape).create(name)?.write_raw(values)?)
}

/// Every night must pass again what it passed when it was added.
pub(super) fn read(path: &Path) -> crate::Result<Archive> {
    let damaged = |cause: String| Error::Damaged { path: path.display().to_string(), cause };
    let file =
        H5File::options().no_locking().open(path).map_err(|error| damaged(error.to_string()))?;
    parse(&file).map_err(|error| damaged(format!("its contents are not valid ({error})")))
}

fn parse(file: &H5File) -> Result<Archive> {
    let manifest: Manifest =
        serde_json::from_str(&file.dataset("manifest")?.read_vlen_strings()?.concat())?;
    if manifest.precision != PRECISION {
        return Err(format!("its precision is {}, not {PRECISION}", manifest.precision).into());
    }
    let (layout, size) = (&manifest.layout, manifest.basis.as_ref().map_or(0, |basis| basis.size));
    let columns = [layout.nuisances(), layout.globals.clone()].concat();
    let is_huge = |column: &Column| column.1.iter().any(|&len| len > MAX_WIDTH);
    if columns.iter().any(is_huge) || width(&columns) > MAX_WIDTH || size > 2 * MAX_WIDTH {
        return Err("it has too many unknowns".into());
    }
    let dictionary = manifest.basis.map(|facts| read_basis(file, facts)).transpose()?;
    let mut archive = Archive::new(layout).with_dictionary(dictionary.map(Arc::new).as_ref())?;
    let texts = match manifest.nights {
        0 => Vec::new(),
        _ => file.dataset("nights")?.read_vlen_strings()?,
    };
    let nights = texts.into_iter().map(|text| serde_json::from_str(&text));
    let nights = nights.collect::<serde_json::Result<Vec<NightFacts>>>()?;
    let reduced = nights.iter().filter(|night| night.record.approximation.is_some()).count();
    if nights.len() != manifest.nights {
        return Err("it does not have as many nights as its manifest says".into());
    }
    let carried = |form: &Form| [layout.carried(), form.columns.clone()].concat();
    let joints = nights.iter().filter(|night| night.has_joint).count();
    let mut forms = [
        read_forms(file, TIERS[0], nights.len() - reduced, &carried(&archive.running[0]))?,
        read_forms(file, TIERS[1], reduced, &carried(&archive.running[1]))?,
        read_forms(file, TIERS[2], joints, &archive.joint_columns())?,
    ]
    .map(Vec::into_iter);
    for NightFacts { record, position, allowed, has_joint } in nights {
        let form =
            forms[usize::from(record.approximation.is_some())].next().ok_or("a term is missing")?;
        let joint = if has_joint { forms[2].next() } else { None };
        let entry = archive.admit(position, Term { record, form, joint }, allowed)?;
        archive.push(super::Entry { allowed, ..entry });
    }
    for (name, form) in TIERS.iter().zip(&mut archive.running).filter(|(_, form)| form.dim() > 0) {
        *form = read_forms(file, &format!("running/{name}"), 1, &form.columns)?.swap_remove(0);
    }
    let Manifest { model, notes, next_position, .. } = manifest;
    Ok(Archive { model, notes, next_position, ..archive })
}

fn read_basis(file: &H5File, facts: BasisFacts) -> Result<Dictionary> {
    let BasisFacts { fingerprint, size, shape, reference, support } = facts;
    rheplicant::Grid::check_size(shape)?;
    let array = |name: &str, shape: Shape| -> Result<Array> {
        Ok(Array::new(shape, read_array(file, &format!("basis/{name}"), &shape)?)?)
    };
    let value = |(name, shape, values)| Ok((name, Array::new(shape, values)?));
    let dictionary = Dictionary {
        rows: array("rows", [size, shape[0] * shape[1]])?,
        weights: array("weights", shape)?,
        probes: array("probes", [1 + 2 * support.len(), size])?,
        reference: reference.into_iter().map(value).collect::<Result<_>>()?,
        shape,
        support,
        fingerprint,
    };
    let is_whole = dictionary.digest() == dictionary.fingerprint;
    if is_whole { Ok(dictionary) } else { Err("the basis does not match its fingerprint".into()) }
}

fn read_forms(file: &H5File, group: &str, count: usize, columns: &[Column]) -> Result<Vec<Form>> {
    let dim = width(columns);
    if count == 0 {
        return Ok(Vec::new());
    }
    let r = read_array(file, &format!("{group}/R"), &[count, dim, dim])?;
    let z = read_array(file, &format!("{group}/z"), &[count, dim])?;
    let form = |(index, constant): (usize, f64)| {
        let row = |i: usize| [&r[i * dim..][..dim], &z[i..=i]].concat();
        let rows = (index * dim..(index + 1) * dim).map(row).chain([vec![0.0; dim + 1]]);
        let root = Root::from_rows(rows.collect())
            .filter(Root::is_finite)
            .ok_or("a term is not triangular")?;
        Ok(Form { columns: columns.to_vec(), root, constant })
    };
    read_array(file, &format!("{group}/c"), &[count])?.into_iter().enumerate().map(form).collect()
}

fn read_array(file: &H5File, name: &str, shape: &[usize]) -> Result<Vec<f64>> {
    let (dataset, size) =
        (file.dataset(name)?, shape.iter().fold(1, |all: usize, &len| all.saturating_mul(len)));
    if !(1..=MAX_VALUES).contains(&size)
        || !dataset.shape()?.into_iter().eq(shape.iter().map(|&len| len as u64))
    {
        return Err(format!("`{name}` does not have the shape {shape:?}").into());
    }
    Ok(dataset.read_raw()?)
}
