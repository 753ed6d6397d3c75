//! The `[data]` section.

use std::path::PathBuf;

use rheplicant::Dimension;

use super::{Item, rhino};
use crate::data::{Column, Request, Role};
use crate::failure::Result;

/// The data file that the experiment itself names.
pub fn data_file(document: &Item) -> Result<Option<PathBuf>> {
    document.get("data").and_then(|data| data.get("file")).map(Item::file).transpose()
}

/// How to read a data file.
pub fn request(section: &Item) -> Result<Request> {
    section.keys(&["file", "columns", "units", "flags", "weights", "rhino"])?;
    let columns = section.optional("columns", |columns| columns.keys(&Role::ALL.map(Role::key)))?;
    let with_units: Vec<_> =
        Role::ALL.into_iter().filter(|role| role.dimension().is_some()).map(Role::key).collect();
    let units = section.optional("units", |units| units.keys(&with_units))?;
    let size = |item: &Item, wanted: Option<Dimension>| match item
        .blame(rheplicant::unit(item.text()?))?
    {
        (size, found) if Some(found) == wanted => Ok(size),
        _ => {
            Err(item.expected(&format!("a unit such as {}", wanted.map_or("", Dimension::symbol))))
        }
    };
    let column = |role: Role| {
        let name = columns
            .and_then(|columns| columns.get(role.key()))
            .map(Item::text)
            .transpose()?
            .map(String::from);
        let unit = units
            .and_then(|units| units.get(role.key()))
            .map(|item| size(item, role.dimension()))
            .transpose()?;
        Ok(Column { role, name, unit })
    };
    let columns = Role::ALL.into_iter().map(column).collect::<Result<_>>()?;
    Ok(Request {
        columns,
        flags: section
            .get("flags")
            .filter(|flags| flags.entries().is_err())
            .map(Item::file)
            .transpose()?,
        weights: section.optional("weights", Item::file)?,
        rhino: section.optional("rhino", rhino::request)?,
    })
}
