//! Losses as functions of the weights, which are their hot inputs.

use burn::tensor::Tensor;
use rheplicant::{Array, Execution, Key};
use rheplicant_compile::Port;

use super::Training;
use crate::error::require_count;
use crate::network::most_rows;
use crate::{Function, Mlp, Result};

pub(crate) struct Objective {
    pub minibatches: Minibatches,
    /// The loss of each set of [`Training::scored`] rows. The last chooses the best weights.
    pub scores: Vec<Function>,
}

pub(crate) enum Minibatches {
    /// A loss for each, with its rows compiled in.
    Fixed(Vec<Function>),
    /// One loss, whose last inputs are slow and take some of the `rows` of each table.
    Drawn { loss: Function, tables: [Array; 2], rows: Vec<usize>, size: usize },
}

impl Objective {
    /// The mean over rows of `loss(network(inputs), targets)`, which gives their sum.
    pub fn of_tables(
        network: &Mlp,
        tables: [Array; 2],
        loss: impl Fn(Tensor<2>, Tensor<2>) -> Tensor<2> + Clone + Send + Sync + 'static,
        training: &Training,
        execution: &Execution,
        key: Key,
    ) -> Result<Self> {
        let split = training.split((0..tables[0].shape()[0]).collect(), key)?;
        Self::of_rows(network, tables, loss, training, execution, split)
    }

    /// The same, given the rows to train on and those to hold out.
    pub fn of_rows(
        network: &Mlp,
        tables: [Array; 2],
        loss: impl Fn(Tensor<2>, Tensor<2>) -> Tensor<2> + Clone + Send + Sync + 'static,
        training: &Training,
        execution: &Execution,
        [rows, held]: [Vec<usize>; 2],
    ) -> Result<Self> {
        let weights = network.weights()?;
        let most = most_rows(weights.iter().map(Array::shape));
        let over = |rows: &[usize]| -> Result<Function> {
            let name = "the number of rows in a batch, or held out";
            require_count(name, rows.len(), most)?;
            let hot = weights.iter().map(|array| Port::hot(array.shape()));
            let ports = hot.chain(tables.iter().map(|table| Port::slow(take(table, rows))));
            let (network, loss, share) = (network.clone(), loss.clone(), 1.0 / rows.len() as f64);
            Ok(Function::new(ports.collect(), execution, move |inputs, _| {
                let (weights, tables) = inputs.split_at(inputs.len() - 2);
                let output = network.forward_with(weights, tables[0].clone());
                Ok(vec![loss(output, tables[1].clone()) * share])
            })?)
        };
        let scores = training.scored(&rows, &held).into_iter().map(over).collect::<Result<_>>()?;
        let minibatches = match training.batch.filter(|&size| size < rows.len()) {
            Some(size) => Minibatches::Drawn { loss: over(&rows[..size])?, tables, rows, size },
            None => Minibatches::Fixed(vec![over(&rows)?]),
        };
        Ok(Self { minibatches, scores })
    }
}

pub(super) fn take(table: &Array, rows: &[usize]) -> Array {
    let values = rows.iter().map(|&row| table.row_values(row)).collect::<Vec<_>>().concat();
    Array::new([rows.len(), table.shape()[1]], values).expect("whole rows fill the shape")
}
