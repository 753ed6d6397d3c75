//! What `inspect` says about maps and beams.

use std::path::Path;

use rheplicant_sky::{FarField, Frame, HealpixMaps, MapOptions, PixelOrder};
use serde_json::{Value, json};

use super::facts::extent;
use crate::failure::{Failure, Result};

pub fn maps(path: &Path) -> Result<Value> {
    let read = |ordering| HealpixMaps::read(path, MapOptions { ordering, frame: None });
    // The facts below do not depend on the ordering, so a file without one still has them.
    let (maps, ordering) = match read(None) {
        Ok(maps) => (maps.clone(), Some(maps.ordering().name())),
        Err(error) => (read(Some(PixelOrder::Ring)).map_err(|_| Failure::new(error))?, None),
    };
    let extents: Vec<_> =
        (0..maps.labels().len()).map(|at| extent(maps.values().row_values(at))).collect();
    let notices = [
        (ordering.is_none(), "it states no ordering; give its `ordering` where it is used"),
        (maps.frame().is_none(), "it states no known frame; as a sky, give its `frame`"),
        (
            extents.iter().any(|extent| extent["not_finite"] != 0),
            "it has blank pixels, counted as not finite; as a sky, it needs a `fill`",
        ),
    ];
    let columns = maps.labels().iter().zip(extents).map(|(label, values)| {
        let unit = (!label.unit.is_empty()).then_some(&label.unit);
        json!({ "name": label.name, "unit": unit, "values": values })
    });
    Ok(json!({
        "nside": maps.nside(),
        "ordering": ordering,
        "frame": maps.frame().map(Frame::name),
        "columns": columns.collect::<Value>(),
        "notices": applying(notices),
    }))
}

pub fn far_field(path: &Path) -> Result<Value> {
    let field = FarField::read(path).map_err(Failure::new)?;
    let axis =
        |angles: &[f64]| json!({ "count": angles.len(), "range": [angles.first(), angles.last()] });
    let notices = [
        (field.is_from_parts(), "the total is all zero, so the polarisations are added instead"),
        (field.theta_range()[1] < 180.0, "it is not the whole sphere, so it needs `zero_outside`"),
    ];
    Ok(json!({
        "quantity": field.quantity(),
        "theta_deg": axis(field.theta_deg()),
        "phi_deg": axis(field.phi_deg()),
        "linear_power": extent(field.power().values()),
        "notices": applying(notices),
    }))
}

fn applying<const N: usize>(notices: [(bool, &str); N]) -> Value {
    notices.into_iter().filter(|notice| notice.0).map(|notice| notice.1).collect()
}
