//! The warm-up's metric, on its own.

use rheplicant::Array;

use super::metric::{InverseMass, Moments};
use crate::Result;
use crate::error::require;
use crate::target::Point;

/// The inverse mass matrix that a dense metric learns from `points` and the `gradients` of the log
/// density there, one in each row. For a Gaussian in `d` dimensions it is the covariance as soon as there
/// are `d + 2` points.
pub fn dense_metric(points: &Array, gradients: &Array) -> Result<Array> {
    let [rows, dim] = points.shape();
    let fits = gradients.shape() == [rows, dim] && rows >= 2 && (1..=1000).contains(&dim);
    let expected = "2 or more rows of 1 to 1000 values, in the shape of the gradients";
    require(fits, "the array of points", format!("{rows} x {dim}"), expected)?;
    let point = |row| {
        let [x, gradient] = [points, gradients].map(|all| all.row_values(row).to_vec());
        Point { x, gradient, value: 0.0 }
    };
    let window: Vec<_> = (0..rows).map(point).collect();
    let (mut mass, mut moments) = (InverseMass::diagonal((0..dim).map(|_| 1.0)), Moments::new(dim));
    window.iter().for_each(|point| moments.add(point));
    mass.rescale(&moments);
    mass.reshape(&window, |_| true);
    let mut matrix = vec![0.0; dim * dim];
    for (at, row) in matrix.chunks_mut(dim).enumerate() {
        mass.apply(&(0..dim).map(|i| f64::from(i == at)).collect::<Vec<_>>(), row);
    }
    Ok(Array::new([dim; 2], matrix)?)
}
