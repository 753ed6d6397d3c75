//! A field that is measured without a twin.

use burn::module::Module;
use rheplicant::{Array, Field, Grid, Operator, Parameter, Shape, State};
use rheplicant_infer::{Latent, Model, NoiseModel};

use crate::Result;
use crate::error::require;

#[derive(Module, Debug)]
struct Measured {
    data: Parameter,
}

impl Operator for Measured {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(self.data.field())
    }
}

/// The model of `data` that are a field plus noise, or else a `response` matrix times a field plus
/// noise. Both are read row by row, and the latent is called `field`.
pub fn measured(
    field: impl Into<Latent>,
    response: Option<Array>,
    data: Array,
    noise: NoiseModel,
) -> Result<Model> {
    let shape: Shape = data.shape();
    Grid::check_size(shape)?;
    let [time, freq] = shape.map(|len| (1..=len).map(|i| i as f64).collect::<Vec<_>>());
    let (twin, count) = (Measured { data: Array::full(shape, 0.0).into() }, data.values().len());
    let predict = move |args: &[Field]| {
        let size = args[0].shape().iter().product();
        let [rows, columns] = response.as_ref().map_or([count; 2], Array::shape);
        let name = "the number of data by that of cells in the field";
        let found = format!("{count} x {size}");
        require([count, size] == [rows, columns], name, found, format!("{rows} x {columns}"))?;
        let field = Field::from(args[0].tensor().reshape([size, 1]));
        let seen = response.clone().map_or(field.clone(), |a| Field::from(a).matmul(&field));
        Ok(vec![seen.tensor().reshape(shape).into()])
    };
    let builder = Model::builder(twin, &State::new(&Grid::new(time, freq)?)).observe(data, noise);
    Ok(builder.latent("field", field).bind_with(["field"], ["data"], predict).build()?)
}
